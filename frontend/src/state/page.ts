import { type Signal, signal } from "@preact/signals";
import { type Client, getErrorMessage, type ImageId, type Item, type Label, type LabelChanges } from "../protocol";
import { AuditView } from "../views/audit";
import { LabeledView } from "../views/labeled";
import { PickingView } from "../views/picking";
import { ReviewView } from "../views/review";
import { SearchView } from "../views/search";
import type { View } from "../views/view";
import { ClassList } from "./classes";
import { Editor } from "./editor";
import { LabelStore } from "./labels";
import { ThumbnailCache } from "./thumbnails";

export type DialogState =
  { type: "viewer" | "save" | "help" | "report" | "batch" } | { type: "class"; className: string };

const MIN_TILE_SIDE = 56;
const MAX_TILE_SIDE = 400;

/** All state of the page, and the commands that keys and buttons share. */
export class Page {
  readonly labels: LabelStore;
  readonly classes: ClassList;
  readonly editor: Editor;
  readonly thumbnails: ThumbnailCache;
  readonly views: readonly View[];
  readonly view: Signal<View>;
  readonly dialog = signal<DialogState | null>(null);
  /** Why the last action was not saved. */
  readonly writeError = signal<string | null>(null);
  gridElement: HTMLElement | null = null;
  searchElement: HTMLElement | null = null;

  constructor(readonly client: Client) {
    this.labels = new LabelStore(client);
    this.classes = new ClassList(this.labels);
    this.editor = new Editor(this.labels, this.classes);
    this.thumbnails = new ThumbnailCache(client);
    const pickingView = new PickingView(this.labels, client);
    this.views = [
      pickingView,
      new ReviewView(this.labels, client, this.thumbnails),
      new SearchView(this.labels, client),
      new AuditView(this.labels, client),
      new LabeledView(this.labels, this.classes),
    ];
    this.view = signal<View>(pickingView);
  }

  labelSelection(label: Label): void {
    const view = this.view.value;
    const indices = view.listSelectedIndices();
    if (this.labelTiles(indices, () => label) && label !== null) view.advanceCursor(indices);
  }

  confirmSuggestions(): void {
    const view = this.view.value;
    const indices = view.listConfirmableIndices();
    if (this.labelTiles(indices, (item) => item.suggestion ?? null)) view.advanceAfterConfirm(indices);
  }

  confirmSuggestion(index: number): void {
    const view = this.view.value;
    this.labelTiles([index], (item) => item.suggestion ?? null);
    // Advancing may scroll, so it waits until no tile on the screen is left to click.
    if (!view.items.value.some(({ id }) => this.labels.needsLabel(id))) view.advanceCursor([index]);
  }

  undoEdit(): void {
    void this.reportFailure(this.editor.undoEdit().then((ids) => this.selectImages(ids)));
  }

  redoEdit(): void {
    void this.reportFailure(this.editor.redoEdit().then((ids) => this.selectImages(ids)));
  }

  showAdjacentView(offset: number): void {
    const index = (this.views.indexOf(this.view.value) + offset) % this.views.length;
    this.view.value = this.views.at(index) as View;
  }

  scaleTiles(factor: number): void {
    const { tileSide, viewport } = this.view.value;
    const { start } = viewport.getVisibleRange();
    tileSide.value = Math.max(MIN_TILE_SIDE, Math.min(MAX_TILE_SIDE, tileSide.value * factor));
    viewport.scrollToIndex(start);
  }

  focusGrid(): void {
    this.gridElement?.focus({ preventScroll: true });
  }

  async reportFailure(write: Promise<unknown>): Promise<void> {
    try {
      await write;
      this.writeError.value = null;
    } catch (error) {
      this.writeError.value = getErrorMessage(error);
    }
  }

  dispose(): void {
    this.labels.dispose();
    this.thumbnails.requestImages([]);
  }

  /** Returns whether a write was started. */
  private labelTiles(indices: readonly number[], getLabel: (item: Item) => Label): boolean {
    if (!indices.length || !this.labels.isConnected.value) return false;
    const items = indices.map((index) => this.view.value.items.value[index] as Item);
    const changes: LabelChanges = Object.fromEntries(items.map((item) => [item.id, getLabel(item)]));
    const write = this.editor.setLabels(changes);
    write.catch(() => this.selectImages(Object.keys(changes)));
    void this.reportFailure(write);
    return true;
  }

  private selectImages(ids: readonly ImageId[]): void {
    const { items, selection, viewport } = this.view.value;
    const idSet = new Set(ids);
    const indices = items.value.flatMap(({ id }, index) => (idSet.has(id) ? [index] : []));
    if (indices[0] === undefined) return;
    // Only the first, since the next key would otherwise relabel a whole screenful.
    selection.selectOne(indices[0], true);
    viewport.revealIndex(indices.at(-1) as number);
    viewport.revealIndex(indices[0]);
  }
}
