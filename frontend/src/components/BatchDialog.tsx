import { formatCount } from "../format";
import { LONG_TIMEOUT_MS } from "../protocol";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";
import { Figure } from "./Figure";
import { Pending } from "./Pending";

export function BatchDialog({ page }: { page: Page }) {
  return (
    <Dialog page={page} title="New images">
      <Pending
        load={() => page.client("add_images", {}, LONG_TIMEOUT_MS)}
        waitingText="Embedding the directory's new images…"
      >
        {({ added_count, is_drifted, drifted_images }) => (
          <>
            <p>
              Added {formatCount(added_count, "image")}. {is_drifted === false && "They are like the earlier ones."}
              {is_drifted && "They differ from the earlier ones, so label some and measure again. These show it most:"}
            </p>
            <div class="figures">
              {drifted_images.map((image) => (
                <Figure key={image.name} image={image} caption={image.name} />
              ))}
            </div>
          </>
        )}
      </Pending>
    </Dialog>
  );
}
