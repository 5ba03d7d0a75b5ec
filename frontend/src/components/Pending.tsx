import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { getErrorMessage } from "../protocol";

interface PendingProps<Result> {
  load: () => Promise<Result>;
  waitingText: string;
  children: (result: Result) => ComponentChildren;
}

/** Calls `load` once, and renders its progress, its error or its result. */
export function Pending<Result>({ load, waitingText, children }: PendingProps<Result>) {
  const outcome = useSignal<{ result: Result } | { error: string } | null>(null);
  useEffect(() => {
    load().then(
      (result) => (outcome.value = { result }),
      (cause) => (outcome.value = { error: getErrorMessage(cause) }),
    );
  }, []);
  if (!outcome.value) return <p class="muted">{waitingText}</p>;
  return "error" in outcome.value ? <p class="error">{outcome.value.error}</p> : children(outcome.value.result);
}
