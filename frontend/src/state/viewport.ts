import { computed, signal } from "@preact/signals";

export const GAP = 6;
const CAPTION_HEIGHT = 24;

export interface IndexRange {
  start: number;
  stop: number;
}

export function listIndices({ start, stop }: IndexRange): number[] {
  return Array.from({ length: Math.max(0, stop - start) }, (_, offset) => start + offset);
}

/** The geometry of the virtualized grid, in CSS pixels. */
export class Viewport {
  readonly width = signal(0);
  readonly height = signal(0);
  readonly scrollTop = signal(0);
  readonly columnCount = computed(() => Math.max(1, Math.round(this.width.value / (this.getTileSide() + GAP))));
  readonly columnWidth = computed(() => Math.floor((this.width.value - GAP) / this.columnCount.value));
  readonly rowHeight = computed(() => Math.max(1, this.columnWidth.value + CAPTION_HEIGHT));

  constructor(private readonly getTileSide: () => number) {}

  /** The rows that are completely in view, or the top one if none is. */
  getVisibleRange(): IndexRange {
    const firstRow = Math.ceil((this.scrollTop.value - GAP) / this.rowHeight.value);
    const stopRow = Math.floor((this.scrollTop.value + this.height.value) / this.rowHeight.value);
    return this.convertRows(firstRow, Math.max(stopRow, firstRow + 1));
  }

  /** The rows in view, a row above them and a screenful below, whose thumbnails are then ready in time. */
  getRenderedRange(): IndexRange {
    const firstRow = Math.floor(this.scrollTop.value / this.rowHeight.value);
    return this.convertRows(firstRow - 1, firstRow + 2 * Math.ceil(this.height.value / this.rowHeight.value));
  }

  /** Scrolls by as little as brings the tile into view. */
  revealIndex(index: number): void {
    const top = this.getTop(index);
    const minScrollTop = top + this.rowHeight.value + GAP - this.height.value;
    this.scrollTo(Math.min(top, Math.max(minScrollTop, this.scrollTop.value)));
  }

  scrollToIndex(index: number): void {
    this.scrollTo(this.getTop(index));
  }

  getTop(index: number): number {
    return Math.floor(index / this.columnCount.value) * this.rowHeight.value;
  }

  private scrollTo(scrollTop: number): void {
    this.scrollTop.value = scrollTop; // `Grid` applies it once the content has its new height.
  }

  private convertRows(firstRow: number, stopRow: number): IndexRange {
    return { start: Math.max(0, firstRow) * this.columnCount.value, stop: stopRow * this.columnCount.value };
  }
}
