/** The messages between the page and `LabelingSession`. fewshot_unsup/ui/protocol.py is the other side. */

/** An image's content hash. */
export type ImageId = string;

/** A class name, `SKIPPED`, or null for an image that has no row in the label CSV. */
export type Label = string | null;
export const SKIPPED = "";

/** An ID with this prefix is the same image as a member of the audit, whose label is in the audit CSV. */
export const AUDIT_PREFIX = "audit:";

export type LabelChanges = Record<ImageId, Label>;

export interface Item {
  id: ImageId;
  suggestion?: string;
  confidence?: number;
}

export interface RenderedImage {
  name: string;
  url?: string;
  error?: string;
}

export interface ModelStatus {
  version: number;
  is_training: boolean;
  error: string | null;
  /** Each class with its count of unlabeled images that are predicted as it. */
  predicted_counts: [string, number][];
  likely_mistakes: Item[];
  /** Whether to go on labeling, and why. */
  advice: string | null;
}

export interface Status {
  title: string;
  label_path: string;
  image_count: number;
  total_image_count: number;
  unreadable_count: number;
  can_add_images: boolean;
  error: string | null;
  labels_version: string;
  /** Null if the request's `labels_version` is current. */
  labels: Record<ImageId, string> | null;
  removed_labels: Record<ImageId, string>;
  model: ModelStatus;
}

export interface AuditReport {
  accuracy: string;
  group_names: string[];
  classes: {
    name: string;
    count: number;
    proportion: [value: number, low: number, high: number];
    group_proportions: string[];
    precision: string;
    recall: string;
  }[];
}

export type ResultKind = "predictions" | "directories" | "classifier" | "onnx";

interface Methods {
  get_status(request: { labels_version: string | null }): Status;
  set_labels(request: { changes: LabelChanges; expected?: LabelChanges }): LabelChanges;
  dismiss_removed_labels(request: object): null;
  choose_images(request: { count: number }): Item[];
  find_images(request: { class_name: string; count: number }): Item[];
  draw_audit_images(request: { count: number }): Item[];
  get_audit_report(request: object): AuditReport;
  list_predictions(request: { class_name: string; is_ascending: boolean }): Item[];
  get_suggestions(request: { ids: ImageId[] }): Item[];
  render_images(request: { ids: ImageId[]; max_side: number | null; is_enhanced: boolean }): RenderedImage[];
  explain_prediction(request: { id: ImageId }): { overlay: RenderedImage; neighbors: RenderedImage[] };
  add_images(request: object): { added_count: number; is_drifted: boolean | null; drifted_images: RenderedImage[] };
  save_result(request: { kind: ResultKind }): string;
}

/** For requests that embed, copy or export many images. */
export const LONG_TIMEOUT_MS = 3_600_000;

export type Reply = { result: unknown } | { error: string };

/** Delivers one request. It rejects if the host does not reply. */
export type Transport = (request: object, signal: AbortSignal) => Promise<Reply>;

/** The host did not reply, as opposed to replying with an error. */
export class ConnectionError extends Error {}

export type Client = <Method extends keyof Methods>(
  method: Method,
  request: Parameters<Methods[Method]>[0],
  timeoutMs?: number,
) => Promise<ReturnType<Methods[Method]>>;

export function createClient(transport: Transport): Client {
  return async (method, request, timeoutMs = 60_000) => {
    const reply = await transport({ method, ...request }, AbortSignal.timeout(timeoutMs)).catch((cause) => {
      throw new ConnectionError("Python did not reply.", { cause });
    });
    if ("error" in reply) throw new Error(reply.error);
    return reply.result as never;
  };
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
