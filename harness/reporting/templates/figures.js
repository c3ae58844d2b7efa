// A tooltip for the mark nearest to the pointer or the finger, and for those that overlap it.
const tip = Object.assign(document.createElement("div"), { id: "tip", role: "tooltip", hidden: true });
document.body.append(tip);
const MOST_TIPS = 4;

function marksNear(chart, { clientX: x, clientY: y, pointerType }) {
  const marks = [...chart.querySelectorAll('[aria-label^="Variant: "]')].map((mark) => {
    const box = mark.getBoundingClientRect();
    // A bar is near along its whole length, and a point by its centre.
    const along = mark.tagName === "line" ? Math.min(Math.max(x, box.left), box.right) : box.x + box.width / 2;
    const at = [along, box.y + box.height / 2];
    return { text: mark.getAttribute("aria-label"), at, size: box.height, gap: Math.hypot(at[0] - x, at[1] - y) };
  });
  const [nearest] = marks.sort((a, b) => a.gap - b.gap);
  if (!nearest || nearest.gap > (pointerType === "touch" ? 28 : 14)) return [];
  const overlaps = ({ at }) => Math.hypot(at[0] - nearest.at[0], at[1] - nearest.at[1]) <= nearest.size / 2;
  return [...new Set(marks.filter(overlaps).map((mark) => mark.text))];
}

function showTip(event) {
  const chart = event.target.closest?.(".chart");
  const texts = chart ? marksNear(chart, event) : [];
  tip.hidden = !texts.length;
  if (tip.hidden) return;
  const more = texts.length > MOST_TIPS ? [`and ${texts.length - MOST_TIPS} more here`] : [];
  tip.textContent = [...texts.slice(0, MOST_TIPS), ...more].join("\n\n");
  const { clientWidth, clientHeight } = document.documentElement;
  const within = (wanted, room) => Math.max(4, Math.min(wanted, room - 4));
  tip.style.left = "0";
  tip.style.top = `${scrollY + within(event.clientY + 16, clientHeight - tip.offsetHeight)}px`;
  tip.style.left = `${scrollX + within(event.clientX + 12, clientWidth - tip.offsetWidth)}px`;
}
addEventListener("pointermove", showTip);
addEventListener("pointerdown", showTip);

// The PNG is drawn on demand, at 300 dpi, which keeps the page small.
for (const button of document.querySelectorAll("[data-png]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const svg = button.closest("figure").querySelector("svg");
    const image = new Image();
    image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
    await image.decode();
    const [width, height] = ["width", "height"].map((side) => Math.round((svg.viewBox.baseVal[side] * 300) / 72));
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d").drawImage(image, 0, 0, width, height);
    Object.assign(document.createElement("a"), { download: button.dataset.png, href: canvas.toDataURL() }).click();
  });
}
