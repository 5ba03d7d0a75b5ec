import { formatCount } from "../format";
import type { Page } from "../state/page";
import { Button, Icon } from "./Button";

export function Header({ page, onToggleTheme }: { page: Page; onToggleTheme: () => void }) {
  const status = page.labels.status.value;
  const { undoStack, redoStack } = page.editor;
  const isEmbedding = status !== null && status.image_count < status.total_image_count;
  return (
    <header>
      <div class="title">
        <h1>{status?.title ?? "Connecting…"}</h1>
        {status && (
          <span class="muted">
            {isEmbedding && `${status.image_count.toLocaleString("en")} ready of `}
            {formatCount(status.total_image_count, "image")}
            {status.unreadable_count > 0 && `, ${status.unreadable_count} unreadable`}
          </span>
        )}
      </div>
      <nav aria-label="Views">
        {page.views.map((view) => (
          <Button
            key={view.title}
            page={page}
            isCurrent={view === page.view.value}
            onClick={() => (page.view.value = view)}
          >
            {view.title}
          </Button>
        ))}
      </nav>
      <div class="actions">
        {status?.can_add_images && (
          <Button
            page={page}
            class="icon"
            label="Look for new images"
            onClick={() => (page.dialog.value = { type: "batch" })}
          >
            <Icon name="refresh" />
          </Button>
        )}
        <Button
          page={page}
          class="icon"
          label="Undo"
          disabled={!undoStack.value.length}
          onClick={() => page.undoEdit()}
        >
          <Icon name="undo" />
        </Button>
        <Button
          page={page}
          class="icon"
          label="Redo"
          disabled={!redoStack.value.length}
          onClick={() => page.redoEdit()}
        >
          <Icon name="redo" />
        </Button>
        <Button page={page} class="icon" label="Switch theme" onClick={onToggleTheme}>
          <Icon name="theme" />
        </Button>
        <Button
          page={page}
          class="icon"
          label="Keyboard shortcuts"
          onClick={() => (page.dialog.value = { type: "help" })}
        >
          <Icon name="help" />
        </Button>
        <Button page={page} onClick={() => (page.dialog.value = { type: "save" })}>
          Save results
        </Button>
      </div>
    </header>
  );
}
