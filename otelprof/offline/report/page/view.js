// What the reader has chosen. It is kept in the address, for reloading, going back and sending to others.

const VIEW_KEYS = ["search", "region", "zoom", "sort"];
const view = {};
const watchers = [];

// Watchers run in the order in which they were added, and are told which keys changed.
function watch(keys, react) {
  watchers.push([keys, react]);
}

function tellWatchers(changed) {
  for (const [keys, react] of watchers) if (keys.some((key) => changed.includes(key))) react(changed);
}

function changeView(changes, { isStep = true } = {}) {
  Object.assign(view, changes);
  tellWatchers(Object.keys(changes));
  const hash = `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value !== null))}`;
  // In a notebook's frame, the address and the history are the notebook's.
  if (window === top && hash !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", hash);
}

function showView() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of VIEW_KEYS) view[key] = given.get(key);
  tellWatchers(VIEW_KEYS);
}

const chosenRegion = () => regionsByName.get(view.region);

// Choosing a region a second time leads the keyboard to its panel.
function choose(region) {
  const isAgain = region === chosenRegion();
  changeView({ region: region.name });
  if (isAgain) document.querySelector("#region h2")?.focus();
}

function regionButton(region, most) {
  return element("button", { className: "name", onclick: () => choose(region) }, shortened(region.name, most));
}

addEventListener("popstate", showView);
