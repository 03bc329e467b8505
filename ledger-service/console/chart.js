// A small bar chart of the last hour, with one bar for each minute.

import { svg } from "./dom.js";
import { number } from "./format.js";

const HEIGHT = 30;

/** `scale` is the value of a bar of full height. Charts that stand together should share it. */
export function chart(values, name, tone, scale = Math.max(...values)) {
  const bar = (value, index) => {
    const height = Math.max(1.5, (HEIGHT * value) / scale);
    return value > 0 ? `M${index + 0.14} ${HEIGHT}v${-height}h0.72v${height}z` : "";
  };
  const attributes = {
    class: `chart ${tone}`,
    viewBox: `0 0 ${values.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
  };
  const summary = `${name} in each minute of the last hour: at most ${number(Math.max(...values))}`;
  return svg(
    "svg",
    attributes,
    svg("title", {}, summary),
    svg("path", { d: values.map(bar).join("") }),
  );
}
