// In a notebook, tells the frame how tall the page is. With the panel, it takes all the height that it is allowed.

addEventListener("message", ({ source, data: request, ports: [port] }) => {
  if (source !== parent || request !== "height" || !port) return;
  const main = document.querySelector("main"), panel = byId("region");
  const observer = new ResizeObserver(() => {
    const height = Math.ceil(main.getBoundingClientRect().height); // 0 while the notebook hides the cell
    if (height) port.postMessage(panel.offsetHeight ? Infinity : height);
  });
  for (const each of [main, panel]) observer.observe(each);
});
