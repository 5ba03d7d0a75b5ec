import { computed, signal } from "@preact/signals";
import type { Client } from "../protocol";
import type { LabelStore } from "../state/labels";
import type { ThumbnailCache } from "../state/thumbnails";
import { listIndices } from "../state/viewport";
import { View } from "./view";

/** The unlabeled images of one predicted class, by confidence, to be confirmed a screenful at a time. */
export class ReviewView extends View {
  readonly title = "Review";
  readonly className = signal<string | null>(null);
  readonly isAscending = signal(false);
  readonly predictedCounts = computed(() => new Map(this.labels.status.value?.model.predicted_counts));
  /** Whether the model has been retrained since the items were loaded. */
  readonly isOutdated = computed(() => this.modelVersion.value !== this.labels.status.value?.model.version);
  private readonly modelVersion = signal<number | undefined>(undefined);

  constructor(
    labels: LabelStore,
    private readonly client: Client,
    private readonly thumbnails: ThumbnailCache,
  ) {
    super(labels);
    // An empty grid has nothing that could move under the pointer.
    this.isOutdated.subscribe((isOutdated) => {
      if (isOutdated && this.modelVersion.value !== undefined && !this.items.value.length) this.open();
    });
  }

  override open(): void {
    const counts = this.predictedCounts.value;
    const className = this.className.value;
    this.showClass(className !== null && counts.has(className) ? className : ([...counts.keys()][0] ?? null));
  }

  showClass(className: string | null): void {
    this.className.value = className;
    this.modelVersion.value = this.labels.status.value?.model.version;
    const is_ascending = this.isAscending.value;
    void this.replaceItems(async () =>
      className === null ? [] : this.client("list_predictions", { class_name: className, is_ascending }),
    );
  }

  /** Shows the class `offset` positions away, cyclically. */
  showAdjacentClass(offset: number): void {
    const names = [...this.predictedCounts.value.keys()];
    this.showClass(names.at((names.indexOf(this.className.value ?? "") + offset) % names.length) ?? null);
  }

  /** Only images that are completely on the screen, and have loaded, can have been checked by the user. */
  override listConfirmableIndices(): number[] {
    return listIndices(this.viewport.getVisibleRange()).filter((index) => {
      const item = this.items.value[index];
      return item && this.labels.needsLabel(item.id) && this.thumbnails.getImage(item.id)?.url;
    });
  }

  override advanceAfterConfirm(): void {
    const { start } = this.viewport.getVisibleRange();
    const nextIndex = this.items.value.findIndex(
      ({ id }, index) => index >= start && this.labels.needsLabel(id) && !this.thumbnails.getImage(id)?.error,
    );
    if (nextIndex < 0) {
      this.showAdjacentClass(1);
      return;
    }
    this.selection.selectOne(nextIndex, true);
    this.viewport.scrollToIndex(nextIndex);
  }
}
