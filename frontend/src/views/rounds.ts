import type { Client, Item } from "../protocol";
import type { LabelStore } from "../state/labels";
import { View } from "./view";

const MIN_ROUND_SIZE = 12;

/** A view that appends another round of images whenever every tile is labeled or skipped. */
export abstract class RoundsView extends View {
  constructor(
    labels: LabelStore,
    protected readonly client: Client,
  ) {
    super(labels);
    this.tileSide.value = 176;
  }

  protected abstract fetchRound(count: number): Promise<Item[]>;

  override open(): void {
    this.advanceCursor([this.selection.cursor.value - 1]);
  }

  override advanceCursor(indices: readonly number[]): void {
    const lastIndex = Math.max(-1, ...indices);
    const remaining = [...this.items.value.keys()].filter((index) => this.needsLabel(index));
    const nextIndex = remaining.find((index) => index > lastIndex) ?? remaining[0];
    if (nextIndex === undefined) {
      void this.loadRound();
      return;
    }
    this.selection.selectOne(nextIndex, true);
    this.viewport.revealIndex(nextIndex);
  }

  protected override isSelectable(index: number): boolean {
    return this.needsLabel(index);
  }

  private async loadRound(): Promise<void> {
    if (this.isLoading.value) return;
    const start = this.items.value.length;
    const columnCount = this.viewport.columnCount.value;
    const stop = columnCount * Math.ceil((start + MIN_ROUND_SIZE) / columnCount);
    // Scrolling now, to placeholders, means that nothing moves when the images arrive.
    this.placeholderCount.value = stop - start;
    this.selection.selectOne(start, true);
    this.viewport.revealIndex(stop - 1);
    this.viewport.revealIndex(start);
    await this.appendItems(async () => {
      const items = await this.fetchRound(stop - start);
      // An image that was unlabeled in the meantime may be selected again.
      return items.filter(({ id }) => !this.items.value.some((item) => item.id === id));
    });
  }
}
