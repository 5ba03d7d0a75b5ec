import { signal } from "@preact/signals";
import type { Item } from "../protocol";
import { RoundsView } from "./rounds";

/** Relevance feedback: the images most likely to be of one class, however rare it is. */
export class SearchView extends RoundsView {
  readonly title = "Find";
  readonly className = signal<string | null>(null);

  searchClass(className: string): void {
    this.className.value = className;
    this.clearItems();
    this.open();
  }

  protected async fetchRound(count: number): Promise<Item[]> {
    const className = this.className.value;
    return className === null ? [] : this.client("find_images", { class_name: className, count });
  }
}
