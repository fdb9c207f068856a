// The buttons that change a job or a node, and the question that comes first.

import { h } from "../vendor/preact.js";
import { post, redraw } from "./api.js";
import { count } from "./format.js";
import { button, finding, freeText } from "./widgets.js";

/**
 * @typedef {object} Change
 * @property {string} verb The text of its buttons.
 * @property {string} question
 * @property {Children} effect
 * @property {string} path
 * @property {boolean} [isLoss]
 * @property {boolean} [takesReason]
 */

/**
 * The change that is being asked about, with what came of it.
 * @type {{ change: Change, isSending?: boolean, isDone?: boolean, findings?: Finding[] } | undefined}
 */
let asked;

/** @param {Change} change */
function offer(change) {
  const ask = () => {
    asked = { change };
    redraw();
  };
  return h(
    "button",
    { type: "button", key: change.verb, onClick: ask, class: change.isLoss ? "loss" : "" },
    change.verb,
  );
}

/**
 * @param {JobRecord} job
 * @param {Session} session
 */
export function jobButtons(job, session) {
  if (!session.allows_changes || job.has_ended || !(session.is_operator || job.user === session.user)) return [];
  const path = `jobs/${encodeURIComponent(job.id)}`;
  const what = [freeText(job.name), ` of ${job.user}`, job.tasks > 1 && `, which is ${count(job.tasks, "task")},`];
  const waits = job.state === "pending";
  const ending = waits ? " leaves the queue." : " ends now, and loses whatever it has not saved.";
  return [
    waits &&
      !job.is_held &&
      offer({
        verb: "Hold",
        question: `Hold job ${job.id}?`,
        effect: [what, " will not start until it is released."],
        path: `${path}/hold`,
      }),
    job.is_held &&
      offer({
        verb: "Release",
        question: `Release job ${job.id}?`,
        effect: [what, " can start again."],
        path: `${path}/release`,
      }),
    offer({
      verb: "Cancel job",
      question: `Cancel job ${job.id}?`,
      effect: [what, ending],
      path: `${path}/cancel`,
      isLoss: true,
    }),
  ];
}

/**
 * @param {NodeStatus} node
 * @param {Session} session
 */
export function nodeButtons({ name, state, roles }, session) {
  if (!session.allows_changes || !session.is_operator || !roles.includes("compute")) return [];
  const isOut = /\b(drain|down|fail)\b/.test(state);
  const drain = {
    verb: "Drain",
    question: `Drain ${name}?`,
    effect: "No new job starts there. Those that run go on to their end.",
  };
  const resume = { verb: "Resume", question: `Resume ${name}?`, effect: "Jobs can start there again." };
  return [
    offer(
      isOut
        ? { ...resume, path: `nodes/${name}/resume` }
        : { ...drain, path: `nodes/${name}/drain`, takesReason: true },
    ),
  ];
}

/** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
async function send(event) {
  event.preventDefault();
  const [form, sent] = [event.currentTarget, asked];
  if (!sent || sent.isSending) return;
  sent.isSending = true;
  redraw();
  const outcome = await post(sent.change.path, Object.fromEntries(new FormData(form)));
  const isDone = Array.isArray(outcome);
  const isUnknown = !isDone && outcome.status === 0;
  const remedy = "look at the page before you try again, since the change may have been made";
  const findings = isDone ? outcome : [isUnknown ? { ...outcome.finding, remedy } : outcome.finding];
  Object.assign(sent, { isSending: false, isDone, findings });
  if (findings.length === 0) form.closest("dialog")?.close();
  redraw();
}

/** @param {HTMLDialogElement | null} dialog */
function show(dialog) {
  dialog?.showModal();
}

export function confirmation() {
  if (!asked) return null;
  const { change, isSending, isDone, findings } = asked;
  const onClose = () => {
    asked = undefined;
    redraw();
  };
  const reason = h("label", null, "Reason, which everyone sees", h("input", { name: "reason", maxLength: 200 }));
  return h(
    "dialog",
    { ref: show, onClose, "aria-labelledby": "question" },
    h(
      "form",
      { onSubmit: send },
      h("h2", { id: "question" }, change.question),
      h("p", null, isDone ? "That is done." : change.effect),
      change.takesReason && !isDone && reason,
      h("div", { role: "alert" }, findings?.map(finding)),
      h(
        "footer",
        null,
        button(isDone ? "Close" : "Back", () => document.querySelector("dialog")?.close()),
        !isDone &&
          h(
            "button",
            { class: change.isLoss ? "main loss" : "main", "aria-busy": isSending },
            isSending ? "Sending…" : change.verb,
          ),
      ),
    ),
  );
}
