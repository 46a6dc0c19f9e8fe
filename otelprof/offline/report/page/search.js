// The search box, which marks the regions that match and offers the longest of them.

const search = byId("search");
let query = "";

const matches = (name) => name.toLowerCase().includes(query);

{
  const MOST_OFFERED = 6;
  let offered = [];

  watch(["search"], () => {
    if (search.value !== (view.search ?? "")) search.value = view.search ?? "";
    query = search.value.trim().toLowerCase();
    for (const region of regions) region.isMatch = matches(region.name);
    const isExact = (region) => region.name.toLowerCase() === query;
    const found = query ? regions.filter((region) => region.isMatch) : [];
    offered = found.sort((one, other) => isExact(other) - isExact(one)).slice(0, MOST_OFFERED);
    byId("found").hidden = !query;
    byId("matches").replaceChildren(...offered.map((region) => regionButton(region, 60)));
    if (found.length > offered.length) byId("matches").append(remark(`and ${count(found.length - offered.length)} more`));
  });

  search.oninput = () => changeView({ search: search.value || null }, { isStep: false });
  search.addEventListener("keydown", (event) => event.key === "Enter" && offered.length && choose(offered[0]));
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.focus();
      search.select();
    }
  });
}
