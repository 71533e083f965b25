// The text of tokens, from the vocabulary that the data folder keeps for each tokenizer.

import { get } from "./api.js";

const known = new Map();

/** Gives `{ spell }`, and with it `missing`, the reason, when only ids can be shown. */
export async function vocabularyOf(sha256, signal) {
  try {
    if (!known.has(sha256))
      known.set(sha256, await get(`viewer/vocabularies/${encodeURIComponent(sha256)}`, {}, signal));
  } catch (error) {
    if (error.status !== 404) throw error;
    return { missing: error.message, spell: (ids) => ids.map((id) => `${id} `) };
  }
  return { spell: (ids) => spell(known.get(sha256), ids) };
}

/** A character that spans tokens is given to the last of them, and the others are empty. */
function spell(vocabulary, ids) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return ids.map((id) => {
    if (!vocabulary[id]) return `⟨${id}⟩`;
    return decoder.decode(
      Uint8Array.from(atob(vocabulary[id]), (char) => char.charCodeAt(0)),
      { stream: true },
    );
  });
}
