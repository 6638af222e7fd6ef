// Asks before a change, makes it, and shows a refusal in place. Airflow's frame allows no window.confirm().

import { fill, h } from "./dom.js";
import { refresh } from "./route.js";

/** `act` gets the text of the optional `field`, whose input takes `attributes`. */
export function confirmThen({ title, text, action, field, attributes, act, dismiss = "Cancel" }) {
  const input = field && h("input", { type: "text", maxlength: 200, ...attributes });
  const failure = h("p.bad.prose", { role: "alert" });
  const submit = h("button.primary", { type: "submit" }, action);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, dismiss);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(input?.value);
      dialog.close();
    } catch (error) {
      fill(failure, error.message);
      submit.disabled = false;
    }
    refresh();
  }

  const form = h(
    "form.stack",
    { onsubmit },
    h("h2.prose", { id: "question" }, title),
    h("p.muted", null, text),
    field && h("label", null, field, input),
    failure,
    h("div.row", null, cancel, submit),
  );
  const dialog = h("dialog", { "aria-labelledby": "question", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
