import { useSignal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { getErrorMessage, type RenderedImage } from "../protocol";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";
import { Figure } from "./Figure";
import { Pending } from "./Pending";
import { Caption } from "./Tile";

/** The image under the cursor at full resolution. The labeling and arrow keys keep working. */
export function Viewer({ page }: { page: Page }) {
  const view = page.view.value;
  const item = view.items.value[view.selection.cursor.value];
  const loaded = useSignal<{ id: string; image: RenderedImage } | null>(null);
  const isEnhanced = page.thumbnails.isEnhanced.value;
  const explainedId = useSignal<string | null>(null);
  const isActualSize = useSignal(false);

  useEffect(() => {
    if (!item) return;
    const { id } = item;
    let isCurrent = true;
    void page
      .client("render_images", { ids: [id], max_side: null, is_enhanced: isEnhanced })
      .catch((error) => [{ name: "", error: getErrorMessage(error) }])
      .then(([image]) => {
        if (isCurrent && image) loaded.value = { id, image };
      });
    return () => {
      isCurrent = false;
    };
  }, [item?.id, isEnhanced]);

  const image = item && (loaded.value?.id === item.id ? loaded.value.image : page.thumbnails.getImage(item.id));
  return (
    <Dialog page={page} class="viewer" title={image?.name ?? "Loading…"}>
      <div class={isActualSize.value ? "picture actual-size" : "picture"}>
        {image?.url && <img src={image.url} alt={image.name} />}
        {image?.error && <span class="error">{image.error}</span>}
      </div>
      {item && explainedId.value === item.id && (
        <Pending
          key={item.id}
          load={() => page.client("explain_prediction", { id: item.id })}
          waitingText="Explaining…"
        >
          {({ overlay, neighbors }) => (
            <div class="figures">
              <Figure image={overlay} caption={`Evidence for ${overlay.name}`} />
              {neighbors.map((image) => (
                <Figure key={image.url} image={image} caption={`Similar: ${image.name}`} />
              ))}
            </div>
          )}
        </Pending>
      )}
      <div class="buttons">
        {item && <Caption page={page} item={item} />}
        <span class="spacer" />
        {item?.suggestion && (
          <button type="button" onClick={() => (explainedId.value = item.id)}>
            Why this class?
          </button>
        )}
        <button type="button" onClick={() => (isActualSize.value = !isActualSize.value)}>
          {isActualSize.value ? "Fit to window" : "Actual size"}
        </button>
      </div>
    </Dialog>
  );
}
