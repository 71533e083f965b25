// All that a page shows is named in the address after `#`, so any view can be shared.

export function current() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { page: page || "sessions", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(page, params = {}) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `#${page}?${new URLSearchParams(given)}` : `#${page}`;
}

/** A link to this page with some parameters changed. Null removes one. */
export function here(changes) {
  const { page, params } = current();
  return link(page, { ...params, ...changes });
}

/** Notes in the address a change that the page makes by itself. */
export function note(changes) {
  history.replaceState(history.state, "", here(changes));
}
