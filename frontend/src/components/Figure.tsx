import type { RenderedImage } from "../protocol";

export function Figure({ image, caption }: { image: RenderedImage; caption: string }) {
  return (
    <figure>
      <img src={image.url} alt={caption} />
      <figcaption class="name">{caption}</figcaption>
    </figure>
  );
}
