import { signal } from "@preact/signals";
import { type Item, SKIPPED } from "../protocol";
import type { ClassList } from "../state/classes";
import type { LabelStore } from "../state/labels";
import { View } from "./view";

export type LabelFilter = "all" | "mistakes" | "skipped" | `class:${string}`;

/** The user's own labels, and the likely mistakes among them. */
export class LabeledView extends View {
  readonly title = "Your labels";
  readonly filter = signal<LabelFilter>("all");

  constructor(
    labels: LabelStore,
    private readonly classes: ClassList,
  ) {
    super(labels);
  }

  override open(): void {
    void this.replaceItems(async () => this.listItems());
  }

  /** The model lags behind the labels, so mistakes that have been corrected since are left out. */
  listLikelyMistakes(): Item[] {
    const saved = this.labels.saved.value;
    const mistakes = this.labels.status.value?.model.likely_mistakes ?? [];
    return mistakes.filter(({ id, suggestion }) => saved.get(id) && saved.get(id) !== suggestion);
  }

  private listItems(): Item[] {
    const filter = this.filter.value;
    const mistakes = this.listLikelyMistakes();
    if (filter === "mistakes") return mistakes;
    const mistakesById = new Map(mistakes.map((item) => [item.id, item]));
    const entriesByLabel = Map.groupBy(this.labels.saved.value, ([, label]) => label);
    const label = filter === "skipped" ? SKIPPED : filter.slice("class:".length);
    return (filter === "all" ? this.classes.names.value : [label])
      .flatMap((name) => entriesByLabel.get(name) ?? [])
      .map(([id]) => mistakesById.get(id) ?? { id });
  }
}
