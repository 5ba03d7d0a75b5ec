import { formatConfidence } from "../format";
import { type Item, SKIPPED } from "../protocol";
import type { Page } from "../state/page";
import { GAP } from "../state/viewport";
import type { View } from "../views/view";
import { Icon } from "./Button";

export function Tile({ page, view, index }: { page: Page; view: View; index: number }) {
  const { viewport, selection } = view;
  const columnWidth = viewport.columnWidth.value;
  const style = {
    left: `${GAP + (index % viewport.columnCount.value) * columnWidth}px`,
    top: `${GAP + viewport.getTop(index)}px`,
    width: `${columnWidth - GAP}px`,
    height: `${viewport.rowHeight.value - GAP}px`,
  };
  const item = view.items.value[index];
  if (!item) return <div class="tile placeholder" style={style} />;

  const image = page.thumbnails.getImage(item.id);
  const label = page.labels.saved.value.get(item.id);
  const openViewer = () => {
    selection.selectOne(index);
    page.dialog.value = { type: "viewer" };
  };
  const handleClick = (event: MouseEvent) => {
    const target = event.target as HTMLElement;
    page.focusGrid();
    if (target.closest(".enlarge")) openViewer();
    else if (event.shiftKey) selection.extendTo(index);
    else if (event.ctrlKey || event.metaKey) selection.toggleIndex(index);
    else if (target.closest(".suggestion")) page.confirmSuggestion(index);
    else if ((event as PointerEvent).pointerType === "touch") selection.toggleIndex(index);
    else selection.selectOne(index);
  };
  return (
    // biome-ignore lint/a11y: the listbox holds the focus and handles the keys, with aria-activedescendant.
    <div
      id={`tile-${index}`}
      class={`tile ${label === undefined ? "" : label === SKIPPED ? "skipped" : "labeled"}`}
      style={{ ...style, ...(label && page.classes.getColorStyle(label)) }}
      role="option"
      title={image?.name}
      aria-selected={selection.indices.value.has(index)}
      onClick={handleClick}
      onDblClick={(event) => (event.target as HTMLElement).closest(".picture") && openViewer()}
    >
      <div class="picture">
        {image?.url && <img src={image.url} alt={image.name} draggable={false} />}
        {image?.error && <span class="error">{image.error}</span>}
        <span class="enlarge">
          <Icon name="enlarge" />
        </span>
        {label && item.suggestion && item.confidence === undefined && item.suggestion !== label && (
          <span class="suggestion mistake">{item.suggestion}?</span>
        )}
      </div>
      <Caption page={page} item={item} />
    </div>
  );
}

/** A saved label is filled with its class's color. A suggestion never is, so the two cannot be confused. */
export function Caption({ page, item }: { page: Page; item: Item }) {
  const label = page.labels.saved.value.get(item.id);
  if (page.labels.isPending(item.id)) return <span class="caption muted">Saving…</span>;
  if (label === SKIPPED) return <span class="caption muted">Skipped</span>;
  if (label) {
    return (
      <span class="caption label" style={page.classes.getColorStyle(label)}>
        <span class="name">{label}</span>
      </span>
    );
  }
  if (!item.suggestion) return <span class="caption" />;
  return (
    <span class="caption suggestion" style={page.classes.getColorStyle(item.suggestion)}>
      <span class="name">{item.suggestion}?</span>
      {item.confidence !== undefined && <span class="count">{formatConfidence(item.confidence)}</span>}
    </span>
  );
}
