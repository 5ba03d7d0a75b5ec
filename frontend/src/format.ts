/** "1 image", "1,200 images". */
export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Never "100%", which no prediction deserves. */
export function formatConfidence(fraction: number): string {
  return `${Math.min(99, Math.round(100 * fraction))}%`;
}
