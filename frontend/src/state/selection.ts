import { batch, signal } from "@preact/signals";

/** The selected grid indices, and the keyboard cursor. */
export class Selection {
  readonly cursor = signal(0);
  readonly indices = signal<ReadonlySet<number>>(new Set([0]));
  /** Whether the page made this selection rather than the user, in which case a tap replaces it. */
  isAutomatic = true;
  private anchor = 0;

  selectOne(index: number, isAutomatic = false): void {
    this.anchor = index;
    this.setSelection(index, [index]);
    this.isAutomatic = isAutomatic;
  }

  /** Selects from the anchor to `index`. */
  extendTo(index: number): void {
    const start = Math.min(this.anchor, index);
    const length = Math.abs(this.anchor - index) + 1;
    this.setSelection(
      index,
      Array.from({ length }, (_, offset) => start + offset),
    );
  }

  toggleIndex(index: number): void {
    const indices = new Set(this.isAutomatic ? [] : this.indices.value);
    if (!indices.delete(index)) indices.add(index);
    this.anchor = index;
    this.setSelection(index, indices);
  }

  setSelection(cursor: number, indices: Iterable<number>): void {
    this.isAutomatic = false;
    batch(() => {
      this.cursor.value = cursor;
      this.indices.value = new Set(indices);
    });
  }
}
