import type { Item } from "../protocol";
import { RoundsView } from "./rounds";

/** A random sample without suggestions. Its labels measure the model and are not trained on. */
export class AuditView extends RoundsView {
  readonly title = "Measure";

  protected fetchRound(count: number): Promise<Item[]> {
    return this.client("draw_audit_images", { count });
  }
}
