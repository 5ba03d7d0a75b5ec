import { formatCount } from "../format";
import { mapToLabel } from "../state/editor";
import type { Page } from "../state/page";
import { Button } from "./Button";

/** Messages that float above the grid, so that their appearance moves no image. */
export function Alerts({ page }: { page: Page }) {
  const status = page.labels.status.value;
  const removedLabels = status?.removed_labels ?? {};
  const removedIds = Object.keys(removedLabels);
  const restoreLabels = () => page.reportFailure(page.labels.writeLabels(removedLabels, mapToLabel(removedIds, null)));
  return (
    <div class="alerts" role="alert">
      {!page.labels.isConnected.value && (
        <p class="alert">
          <span>
            <strong>Connection lost.</strong> Every label shown is saved, and labelling is paused. If Python has
            stopped, start it again and open the new page.
          </span>
        </p>
      )}
      {page.writeError.value && (
        <p class="alert">
          <span>
            <strong>Not saved.</strong> {page.writeError.value}
          </span>
          <Button page={page} onClick={() => (page.writeError.value = null)}>
            Dismiss
          </Button>
        </p>
      )}
      {status?.error && <p class="alert">{status.error}</p>}
      {removedIds.length > 0 && (
        <p class="alert warning">
          <span>Another program removed {formatCount(removedIds.length, "label")} from the label file.</span>
          <Button page={page} onClick={restoreLabels}>
            Restore
          </Button>
          <Button page={page} onClick={() => page.reportFailure(page.client("dismiss_removed_labels", {}))}>
            Dismiss
          </Button>
        </p>
      )}
    </div>
  );
}
