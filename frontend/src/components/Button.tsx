import type { ComponentChildren } from "preact";
import type { Page } from "../state/page";

const ICON_PATHS = {
  undo: "M9 14 4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",
  redo: "m15 14 5-5-5-5m5 5H10a6 6 0 0 0 0 12h3",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z",
  help: "M8.5 8.5a3.5 3.5 0 1 1 5.5 2.9c-1.2.8-2 1.4-2 3.1M12 19v.1",
  edit: "m4 20 1-4L16 5l3 3L8 19Z",
  enlarge: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",
  close: "M6 6l12 12M18 6 6 18",
  contrast: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16Zm0 0v16m2-15v14m2-13v12m2-10v8",
  refresh: "M20 12a8 8 0 1 1-2.5-5.8M19 3v4h-4",
  smaller: "M6 12h12",
  larger: "M6 12h12M12 6v12",
};

export function Icon({ name }: { name: keyof typeof ICON_PATHS }) {
  return (
    <svg viewBox="0 0 24 24" aria-hidden="true">
      <path d={ICON_PATHS[name]} />
    </svg>
  );
}

interface ButtonProps {
  page: Page;
  onClick: () => void;
  class?: string;
  /** The tooltip, and the accessible name of a button that shows only an icon. */
  label?: string;
  shortcut?: string;
  disabled?: boolean;
  isCurrent?: boolean;
  children: ComponentChildren;
}

/** After a pointer click it returns the focus to the grid, so that Enter and Space keep their meaning. */
export function Button({ page, onClick, label, shortcut, isCurrent, children, ...attributes }: ButtonProps) {
  const handleClick = (event: MouseEvent) => {
    if (event.detail > 0) page.focusGrid();
    onClick();
  };
  return (
    <button
      type="button"
      title={label}
      aria-label={label}
      aria-current={isCurrent}
      onClick={handleClick}
      {...attributes}
    >
      {children}
      {shortcut && <kbd>{shortcut}</kbd>}
    </button>
  );
}
