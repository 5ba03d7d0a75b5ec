import { batch, signal } from "@preact/signals";
import type { ImageId, Label, LabelChanges } from "../protocol";
import type { ClassList } from "./classes";
import type { LabelStore } from "./labels";

/** One undoable action. */
interface Edit {
  before: LabelChanges;
  after: LabelChanges;
  /** Set if the action changed the class list. */
  classNames?: { before: readonly string[]; after: readonly string[] };
}

export function mapToLabel(ids: readonly ImageId[], label: Label): LabelChanges {
  return Object.fromEntries(ids.map((id) => [id, label]));
}

/** Changes labels and classes, with undo and redo. */
export class Editor {
  readonly undoStack = signal<readonly Edit[]>([]);
  readonly redoStack = signal<readonly Edit[]>([]);

  constructor(
    private readonly labels: LabelStore,
    private readonly classes: ClassList,
  ) {}

  async setLabels(changes: LabelChanges): Promise<void> {
    this.pushEdit({ before: await this.labels.writeLabels(changes), after: changes });
  }

  /** Renames a class, merges it into an existing one, or deletes it if `newName` is null. */
  async replaceClass(name: string, newName: string | null): Promise<void> {
    await this.labels.waitForWrites();
    const ids = [...this.labels.saved.value].filter(([, label]) => label === name).map(([id]) => id);
    const before = this.classes.names.value;
    const isRename = newName !== null && !before.includes(newName);
    const after = isRename ? before.with(before.indexOf(name), newName) : before.filter((other) => other !== name);
    const changes = mapToLabel(ids, newName);
    const previous = await this.labels.writeLabels(changes, mapToLabel(ids, name));
    this.classes.names.value = after;
    this.pushEdit({ before: previous, after: changes, classNames: { before, after } });
  }

  /** Returns the images that it changed. */
  undoEdit(): Promise<ImageId[]> {
    return this.replayEdit(this.undoStack, this.redoStack, "after", "before");
  }

  /** Returns the images that it changed. */
  redoEdit(): Promise<ImageId[]> {
    return this.replayEdit(this.redoStack, this.undoStack, "before", "after");
  }

  private pushEdit(edit: Edit): void {
    batch(() => {
      this.undoStack.value = [...this.undoStack.value, edit];
      this.redoStack.value = [];
    });
  }

  private async replayEdit(
    source: Editor["undoStack"],
    destination: Editor["undoStack"],
    from: "before" | "after",
    to: "before" | "after",
  ): Promise<ImageId[]> {
    await this.labels.waitForWrites();
    const edit = source.value.at(-1);
    if (!edit) return [];
    source.value = source.value.slice(0, -1);
    // The expected labels protect what another tab or a spreadsheet has changed since.
    const previous = await this.labels.writeLabels(edit[to], edit[from]).catch((error) => {
      source.value = [...source.value, edit];
      throw error;
    });
    destination.value = [...destination.value, edit];
    if (edit.classNames) {
      const replaced = edit.classNames[from];
      const laterNames = this.classes.names.value.filter((name) => !replaced.includes(name));
      this.classes.names.value = [...new Set([...edit.classNames[to], ...laterNames])];
    }
    return Object.keys(previous);
  }
}
