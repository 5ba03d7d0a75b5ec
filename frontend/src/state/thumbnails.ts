import { signal } from "@preact/signals";
import type { Client, ImageId, RenderedImage } from "../protocol";

const MAX_CACHED_COUNT = 1500;
const BATCH_SIZE = 12;
const MAX_REQUEST_COUNT = 2;
const MAX_SIDE = 320;
const RETRY_DELAY_MS = 2000;

/** A bounded cache that loads only the thumbnails that the grid currently renders. */
export class ThumbnailCache {
  /** Whether each image's contrast is stretched, for dark or faint ones. */
  readonly isEnhanced = signal(false);
  private readonly images = new Map<ImageId, RenderedImage>();
  private readonly version = signal(0);
  private readonly loadingIds = new Set<ImageId>();
  private requestedIds: readonly ImageId[] = [];
  private requestCount = 0;

  constructor(private readonly client: Client) {}

  getImage(id: ImageId): RenderedImage | undefined {
    this.version.value; // Subscribes the caller.
    return this.images.get(id);
  }

  toggleEnhancement(): void {
    this.isEnhanced.value = !this.isEnhanced.value;
    this.images.clear();
    this.requestImages(this.requestedIds);
  }

  /** Replaces the queue, so that tiles that were scrolled past are never loaded. */
  requestImages(ids: readonly ImageId[]): void {
    this.requestedIds = ids;
    while (this.requestCount < MAX_REQUEST_COUNT) {
      const missingIds = ids.filter((id) => !this.images.has(id) && !this.loadingIds.has(id));
      if (!missingIds.length) return;
      void this.loadBatch(missingIds.slice(0, BATCH_SIZE));
    }
  }

  private async loadBatch(ids: ImageId[]): Promise<void> {
    this.requestCount++;
    for (const id of ids) this.loadingIds.add(id);
    try {
      const is_enhanced = this.isEnhanced.value;
      const reply = await this.client("render_images", { ids, max_side: MAX_SIDE, is_enhanced });
      const images = is_enhanced === this.isEnhanced.value ? reply : [];
      for (const [index, image] of images.entries()) this.images.set(ids[index] as ImageId, image);
      this.evictOldest();
      this.version.value++;
    } catch {
      // `LabelStore` reports the lost connection.
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
    for (const id of ids) this.loadingIds.delete(id);
    this.requestCount--;
    this.requestImages(this.requestedIds);
  }

  private evictOldest(): void {
    for (const id of this.images.keys()) {
      if (this.images.size <= MAX_CACHED_COUNT) return;
      if (!this.requestedIds.includes(id)) this.images.delete(id);
    }
  }
}
