import type { ComponentChildren } from "preact";

/** An empty, loading or error state, centered in its container. */
export function Notice(props: { title: string; isBusy?: boolean; children?: ComponentChildren }) {
  return (
    <div class="notice" role="status">
      {props.isBusy && <span class="spinner" />}
      <h2>{props.title}</h2>
      <p>{props.children}</p>
    </div>
  );
}
