import { batch, signal } from "@preact/signals";
import { getErrorMessage, type Item } from "../protocol";
import type { LabelStore } from "../state/labels";
import { Selection } from "../state/selection";
import { listIndices, Viewport } from "../state/viewport";

/** A grid of images. Its items are replaced only on the user's request, so no image moves under the pointer. */
export abstract class View {
  abstract readonly title: string;
  readonly items = signal<readonly Item[]>([]);
  /** How many empty tiles follow the items while more are loading. */
  readonly placeholderCount = signal(0);
  readonly isLoading = signal(false);
  readonly error = signal<string | null>(null);
  readonly tileSide = signal(104);
  readonly selection = new Selection();
  readonly viewport = new Viewport(() => this.tileSide.value);
  private loadCount = 0;

  constructor(protected readonly labels: LabelStore) {}

  /** Called when the view is shown, and to retry after an error. */
  abstract open(): void;

  /** Called when the user has labeled the tiles at `indices`, before the write is acknowledged. */
  advanceCursor(_indices: readonly number[]): void {
    this.selection.isAutomatic = true;
  }

  /** Called when the Enter key has confirmed the suggestions at `indices`. */
  advanceAfterConfirm(indices: readonly number[]): void {
    this.advanceCursor(indices);
  }

  /** The tiles whose suggestions the Enter key confirms. */
  listConfirmableIndices(): number[] {
    return this.listSelectedIndices().filter((index) => this.items.value[index]?.suggestion);
  }

  listSelectedIndices(): number[] {
    return [...this.selection.indices.value].filter((index) => index < this.items.value.length);
  }

  /** Selects the tiles on the screen, and not the many that the user has not seen. */
  selectAll(): void {
    const indices = listIndices(this.viewport.getVisibleRange()).filter((index) => this.isSelectable(index));
    this.selection.setSelection(indices[0] ?? 0, indices);
  }

  moveCursor(index: number, isExtending = false): void {
    const clamped = Math.max(0, Math.min(index, this.items.value.length - 1));
    if (isExtending) this.selection.extendTo(clamped);
    else this.selection.selectOne(clamped);
    this.viewport.revealIndex(clamped);
  }

  protected isSelectable(index: number): boolean {
    return index < this.items.value.length;
  }

  protected needsLabel(index: number): boolean {
    const item = this.items.value[index];
    return item !== undefined && this.labels.needsLabel(item.id);
  }

  protected clearItems(): void {
    this.loadCount++; // Discards a pending reply.
    batch(() => {
      this.isLoading.value = false;
      this.placeholderCount.value = 0;
      this.items.value = [];
      this.selection.selectOne(0, true);
      this.viewport.scrollToIndex(0);
    });
  }

  protected replaceItems(fetchItems: () => Promise<Item[]>): Promise<void> {
    this.clearItems();
    return this.appendItems(fetchItems);
  }

  protected async appendItems(fetchItems: () => Promise<Item[]>): Promise<void> {
    const loadNumber = ++this.loadCount;
    this.isLoading.value = true;
    let items: Item[] = [];
    let error: string | null = null;
    try {
      await this.labels.waitForWrites();
      items = await fetchItems();
    } catch (cause) {
      error = getErrorMessage(cause);
    }
    if (loadNumber !== this.loadCount) return;
    batch(() => {
      this.items.value = [...this.items.value, ...items];
      this.error.value = error;
      this.placeholderCount.value = 0;
      this.isLoading.value = false;
    });
  }
}
