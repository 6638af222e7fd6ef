// Requests to the routes in web/data.py, and to the public API.

const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function query(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0)).toString();
  return text && `?${text}`;
}

export const dataUrl = (name, values = {}) => `data/${name}${query(values)}`;
export const apiUrl = (name, values = {}) => `api/v1/${name}${query(values)}`;

async function request(url, options) {
  let reply;
  try {
    reply = await fetch(url, options);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Refusal("Airflow's API server does not answer.", 0);
  }
  if (reply.ok) return reply.status === 204 ? null : reply.json();
  if (reply.status === 401) throw new Refusal("Your login has ended. Reload Airflow to log in again.", 401);
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(body.detail ?? `The server answered ${reply.status}. The API server's log says why.`, reply.status);
}

export const get = (name, values, signal) =>
  request(dataUrl(name, values), { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]) });

function send(url, body = {}) {
  const headers = { "Content-Type": "application/json", "X-Requested-With": "Slackwater" };
  return request(url, { method: "POST", headers, body: JSON.stringify(body) });
}

export const post = (name, body) => send(dataUrl(name), body);
export const callApi = (name, body) => send(apiUrl(name), body);
