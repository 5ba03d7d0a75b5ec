import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Page } from "../state/page";
import { Icon } from "./Button";

interface DialogProps {
  page: Page;
  title: string;
  class?: string;
  children: ComponentChildren;
}

export function Dialog({ page, title, children, ...attributes }: DialogProps) {
  const elementRef = useRef<HTMLDialogElement>(null);
  const closeDialog = () => (page.dialog.value = null);
  useLayoutEffect(() => {
    const element = elementRef.current as HTMLDialogElement;
    element.showModal();
    (element.querySelector("input") ?? element).focus();
    return () => {
      element.close();
      page.focusGrid();
    };
  }, []);
  return (
    <dialog ref={elementRef} tabIndex={-1} aria-label={title} onCancel={closeDialog} {...attributes}>
      <div class="dialog-title">
        <h2>{title}</h2>
        <button type="button" class="icon" aria-label="Close" onClick={closeDialog}>
          <Icon name="close" />
        </button>
      </div>
      {children}
    </dialog>
  );
}
