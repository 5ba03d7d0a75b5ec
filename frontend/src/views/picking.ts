import { computed } from "@preact/signals";
import type { Client, Item } from "../protocol";
import type { LabelStore } from "../state/labels";
import { RoundsView } from "./rounds";

/** Active learning: the images that are most worth labeling. */
export class PickingView extends RoundsView {
  readonly title = "Label";

  constructor(labels: LabelStore, client: Client) {
    super(labels, client);
    computed(() => labels.status.value?.model.version).subscribe(() => void this.refreshSuggestions());
  }

  protected fetchRound(count: number): Promise<Item[]> {
    return this.client("choose_images", { count });
  }

  /** Never replaces the suggestion of a selected tile, which the user may be about to confirm. */
  private async refreshSuggestions(): Promise<void> {
    const ids = this.items.value.map(({ id }) => id).filter((id) => this.labels.needsLabel(id));
    if (!ids.length) return;
    const suggested = await this.client("get_suggestions", { ids }).catch(() => []);
    const itemsById = new Map(suggested.filter((item) => item.suggestion).map((item) => [item.id, item]));
    this.items.value = this.items.value.map((item, index) =>
      item.suggestion && this.selection.indices.value.has(index) ? item : (itemsById.get(item.id) ?? item),
    );
  }
}
