// The token comes in the address's fragment, which no server sees, and is kept for this tab alone.

const KEY = "token";
const TICKET_PREFIX = "once-";

/** A tab that was opened from a link has no token, so it asks the other tabs. */
const tabs = new BroadcastChannel(KEY);

export function token() {
  return sessionStorage.getItem(KEY) ?? "";
}

/** @param {string} ticket */
async function exchange(ticket) {
  const reply = await fetch("/api/token", { method: "POST", headers: { Authorization: `Bearer ${ticket}` } });
  return reply.ok ? String((await reply.json()).token) : token();
}

async function takeFromAddress() {
  const given = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  if (/^[\w-]+$/.test(given)) {
    sessionStorage.setItem(KEY, given.startsWith(TICKET_PREFIX) ? await exchange(given) : given);
  }
}

/** @param {() => void} onChange */
export async function findToken(onChange) {
  tabs.onmessage = ({ data }) => {
    if (!data && token()) {
      tabs.postMessage(token());
    } else if (data && !token()) {
      sessionStorage.setItem(KEY, data);
      onChange();
    }
  };
  addEventListener("hashchange", () => takeFromAddress().then(onChange));
  await takeFromAddress();
  if (!token()) tabs.postMessage("");
}
