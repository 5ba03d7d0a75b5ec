import { effect, signal, untracked } from "@preact/signals";
import { SKIPPED } from "../protocol";
import type { LabelStore } from "./labels";

const SHORTCUTS = "1234567890qwertyuiopasdfghjklzxcvbnm";
const GOLDEN_ANGLE = 137.5;

/** The class names in a stable order, so that a class keeps its shortcut and color while labels change. */
export class ClassList {
  readonly names = signal<readonly string[]>([]);
  private storageKey: string | null = null;

  constructor(labels: LabelStore) {
    effect(() => {
      const labelPath = labels.status.value?.label_path;
      if (labelPath && !this.storageKey) {
        // The label CSV records neither the order nor classes that have no label yet.
        this.storageKey = `fewshot-unsup classes ${labelPath}`;
        this.names.value = JSON.parse(sessionStorage.getItem(this.storageKey) ?? "[]");
      }
      const savedNames = [...labels.counts.value.keys()];
      untracked(() => this.addNames(savedNames));
    });
    effect(() => {
      const names = JSON.stringify(this.names.value);
      if (this.storageKey) sessionStorage.setItem(this.storageKey, names);
    });
  }

  addNames(names: readonly string[]): void {
    const newNames = names.filter((name) => name !== SKIPPED && !this.names.value.includes(name));
    if (newNames.length) this.names.value = [...this.names.value, ...newNames];
  }

  /** The class whose name equals `text` apart from case and surrounding spaces. */
  findName(text: string): string | undefined {
    return this.names.value.find((name) => name.toLowerCase() === text.trim().toLowerCase());
  }

  findNameByShortcut(key: string): string | undefined {
    return key.length === 1 ? this.names.value[SHORTCUTS.indexOf(key.toLowerCase())] : undefined;
  }

  getShortcut(name: string): string | undefined {
    return SHORTCUTS[this.names.value.indexOf(name)];
  }

  /** An inline style that sets the class's `--hue`. */
  getColorStyle(name: string): Record<string, number> {
    return { "--hue": (250 + GOLDEN_ANGLE * this.names.value.indexOf(name)) % 360 };
  }
}
