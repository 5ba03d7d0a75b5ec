import { batch, computed, signal } from "@preact/signals";
import {
  AUDIT_PREFIX,
  type Client,
  ConnectionError,
  type ImageId,
  type LabelChanges,
  SKIPPED,
  type Status,
} from "../protocol";

const POLL_INTERVAL_MS = 1000;
const STATUS_TIMEOUT_MS = 10_000;

/** Mirrors the label CSV. A change appears in `saved` only after the host has written it to disk. */
export class LabelStore {
  readonly status = signal<Status | null>(null);
  readonly isConnected = signal(true);
  readonly saved = signal<ReadonlyMap<ImageId, string>>(new Map());
  /** The writes that have been requested and not yet acknowledged, oldest first. */
  readonly pendingWrites = signal<readonly LabelChanges[]>([]);
  readonly counts = computed(() => {
    const counts = new Map<string, number>();
    for (const label of this.saved.value.values()) counts.set(label, (counts.get(label) ?? 0) + 1);
    return counts;
  });
  readonly auditCount = computed(
    () => [...this.saved.value].filter(([id, label]) => id.startsWith(AUDIT_PREFIX) && label !== SKIPPED).length,
  );

  private lastWrite: Promise<unknown> = Promise.resolve();
  private labelsVersion: string | null = null;
  private writeCount = 0;
  private isDisposed = false;

  constructor(private readonly client: Client) {
    void this.pollStatus();
  }

  isPending(id: ImageId): boolean {
    return this.pendingWrites.value.some((changes) => id in changes);
  }

  /** Whether the image is neither labeled nor skipped, nor about to be. */
  needsLabel(id: ImageId): boolean {
    return !this.saved.value.has(id) && !this.isPending(id);
  }

  /**
   * Writes `changes` after all earlier writes, leaving out images whose label differs from `expected`.
   * Returns the previous labels of the images that were written.
   */
  writeLabels(changes: LabelChanges, expected?: LabelChanges): Promise<LabelChanges> {
    this.pendingWrites.value = [...this.pendingWrites.value, changes];
    const write = this.lastWrite.then(() => this.sendChanges(changes, expected));
    this.lastWrite = write.catch(() => {});
    return write;
  }

  async waitForWrites(): Promise<void> {
    await this.lastWrite;
  }

  dispose(): void {
    this.isDisposed = true;
  }

  private async sendChanges(changes: LabelChanges, expected?: LabelChanges): Promise<LabelChanges> {
    let previous: LabelChanges = {};
    try {
      previous = await this.client("set_labels", { changes, expected });
      return previous;
    } catch (error) {
      if (error instanceof ConnectionError) this.isConnected.value = false;
      throw error;
    } finally {
      const saved = new Map(this.saved.value);
      for (const id of Object.keys(previous)) {
        const label = changes[id];
        if (typeof label === "string") saved.set(id, label);
        else saved.delete(id);
      }
      this.writeCount++;
      this.labelsVersion = null;
      batch(() => {
        this.saved.value = saved;
        this.pendingWrites.value = this.pendingWrites.value.slice(1);
      });
    }
  }

  private async pollStatus(): Promise<void> {
    while (!this.isDisposed) {
      await this.refreshStatus();
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
  }

  private async refreshStatus(): Promise<void> {
    const writeCount = this.writeCount;
    const request = { labels_version: this.labelsVersion };
    const status = await this.client("get_status", request, STATUS_TIMEOUT_MS).catch(() => null);
    batch(() => {
      this.isConnected.value = status !== null;
      if (!status) return;
      // A reply that overlapped a write may predate it.
      if (status.labels && writeCount === this.writeCount && !this.pendingWrites.value.length) {
        this.saved.value = new Map(Object.entries(status.labels));
        this.labelsVersion = status.labels_version;
      }
      this.status.value = status;
    });
  }
}
