import { useSignal } from "@preact/signals";
import { getErrorMessage, LONG_TIMEOUT_MS, type ResultKind } from "../protocol";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";

const RESULTS: readonly { kind: ResultKind; title: string; description: string }[] = [
  { kind: "predictions", title: "Predictions", description: "A CSV with every image's class and confidence" },
  { kind: "directories", title: "Sorted images", description: "Copies, in a directory for each class" },
  { kind: "classifier", title: "Model", description: "For fu.Classifier.load, in Python" },
  { kind: "onnx", title: "ONNX model", description: "Runs without this package" },
];

export function SaveDialog({ page }: { page: Page }) {
  return (
    <Dialog page={page} title="Save results">
      <p class="muted">Your labels are saved already. Results go into a new file beside them, and replace nothing.</p>
      {RESULTS.map((result) => (
        <ResultRow key={result.kind} page={page} {...result} />
      ))}
    </Dialog>
  );
}

function ResultRow({ page, kind, title, description }: { page: Page } & (typeof RESULTS)[number]) {
  const isSaving = useSignal(false);
  const outcome = useSignal<{ text: string; isError: boolean } | null>(null);
  const saveResult = async () => {
    isSaving.value = true;
    await page.labels.waitForWrites();
    outcome.value = await page.client("save_result", { kind }, LONG_TIMEOUT_MS).then(
      (path) => ({ text: `Saved to ${path}`, isError: false }),
      (error) => ({ text: getErrorMessage(error), isError: true }),
    );
    isSaving.value = false;
  };
  return (
    <div class="result">
      <div>
        <h3>{title}</h3>
        <p class={outcome.value ? (outcome.value.isError ? "error" : "success") : "muted"} role="status">
          {outcome.value?.text ?? description}
        </p>
      </div>
      <button type="button" aria-label={`Save ${title}`} disabled={isSaving.value} onClick={saveResult}>
        {isSaving.value ? "Saving…" : "Save"}
      </button>
    </div>
  );
}
