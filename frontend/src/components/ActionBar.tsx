import { formatCount } from "../format";
import { SKIPPED } from "../protocol";
import type { Page } from "../state/page";
import { ReviewView } from "../views/review";
import { Button } from "./Button";

/** The keyboard's commands as buttons, which also shows their keys. */
export function ActionBar({ page }: { page: Page }) {
  const view = page.view.value;
  const selectedCount = view.listSelectedIndices().length;
  const confirmableCount = view.listConfirmableIndices().length;
  const cursorItem = view.items.value[view.selection.cursor.value];
  const fileName = cursorItem && page.thumbnails.getImage(cursorItem.id)?.name;
  const confirmText =
    view instanceof ReviewView ? `Confirm ${formatCount(confirmableCount, "image")}` : "Accept suggestion";
  return (
    <div class="action-bar">
      <span class="muted file-name">{selectedCount === 1 ? fileName : `${selectedCount} selected`}</span>
      <Button page={page} onClick={() => view.selectAll()}>
        Select all
      </Button>
      <Button
        page={page}
        shortcut="Space"
        disabled={!cursorItem}
        onClick={() => (page.dialog.value = { type: "viewer" })}
      >
        Enlarge
      </Button>
      <Button page={page} shortcut="Del" disabled={!selectedCount} onClick={() => page.labelSelection(null)}>
        Unlabel
      </Button>
      <Button page={page} shortcut="-" disabled={!selectedCount} onClick={() => page.labelSelection(SKIPPED)}>
        Skip
      </Button>
      <Button
        page={page}
        class="primary"
        shortcut="Enter"
        disabled={!confirmableCount}
        onClick={() => page.confirmSuggestions()}
      >
        {confirmText}
      </Button>
    </div>
  );
}
