import { useSignal } from "@preact/signals";
import { formatCount } from "../format";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";

export function ClassDialog({ page, className }: { page: Page; className: string }) {
  const text = useSignal(className);
  const existingName = page.classes.findName(text.value);
  const mergeTarget = existingName === className ? undefined : existingName;
  const newName = mergeTarget ?? text.value.trim();
  const labelCount = page.labels.counts.value.get(className) ?? 0;
  const replaceClass = (name: string | null) => {
    page.dialog.value = null;
    void page.reportFailure(page.editor.replaceClass(className, name));
  };
  const handleSubmit = (event: Event) => {
    event.preventDefault();
    replaceClass(newName);
  };
  return (
    <Dialog page={page} title={`Class “${className}”`}>
      <form onSubmit={handleSubmit}>
        <p class="muted">Type a new name, or another class's name to merge the two. Undo takes any of this back.</p>
        <input
          aria-label="Class name"
          list="class-names"
          maxLength={200}
          value={text.value}
          onFocus={(event) => event.currentTarget.select()}
          onInput={(event) => (text.value = event.currentTarget.value)}
        />
        <datalist id="class-names">
          {page.classes.names.value.map((name) => name !== className && <option key={name} value={name} />)}
        </datalist>
        <div class="buttons">
          <button type="button" class="danger" onClick={() => replaceClass(null)}>
            Delete class and {formatCount(labelCount, "label")}
          </button>
          <span class="spacer" />
          <button type="submit" class="primary" disabled={!newName || newName === className}>
            {mergeTarget ? `Merge into “${mergeTarget}”` : "Rename"}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
