// What a browser without a pass sees.

import { enter, explain } from "./api.js";
import { fill, h } from "./dom.js";

export function signIn(problem, then) {
  const said = h("p.bad", { role: "alert" }, problem);
  const token = h("input", {
    type: "password",
    autocomplete: "off",
    required: true,
    "aria-label": "Admin token",
    placeholder: "Admin token",
  });
  const refused = (error) =>
    fill(said, error.status === 401 ? "That is not the admin token." : explain(error));
  const onsubmit = (event) => {
    event.preventDefault();
    enter(token.value.trim()).then(then, refused);
  };
  return h(
    "form.signin.card",
    { onsubmit },
    h("h1", "Get in"),
    h(
      "p",
      "Run ",
      h("code", "rollway view"),
      " for a link that lets you in, or paste the admin token: ",
      h("code", "ROLLWAY_ADMIN_TOKEN"),
      ", or the file ",
      h("code", "admin-token"),
      " in the data folder.",
    ),
    h("div.row", token, h("button.primary", "Enter")),
    said,
    h("p.muted", "The browser does not keep the token. It gets a pass that can only read."),
  );
}
