import type { AnyModel } from "@anywidget/types";
import type { Reply, Transport } from "./protocol";

export function createHttpTransport(token: string): Transport {
  return async (request, signal) => {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    const response = await fetch("api", { method: "POST", headers, body: JSON.stringify(request), signal });
    return response.json();
  };
}

export function createWidgetTransport(model: AnyModel): Transport {
  // Every view of a widget receives every reply, so request IDs must differ between views.
  const viewId = Math.random().toString(36).slice(2);
  let requestCount = 0;
  return async (request, signal) => {
    const requestId = `${viewId}-${requestCount++}`;
    const { promise, resolve, reject } = Promise.withResolvers<Reply>();
    const receiveReply = (message: { request_id: string; reply: Reply }) => {
      if (message.request_id === requestId) resolve(message.reply);
    };
    model.on("msg:custom", receiveReply);
    signal.addEventListener("abort", reject);
    try {
      model.send({ request_id: requestId, request });
      return await promise;
    } finally {
      model.off("msg:custom", receiveReply);
      signal.removeEventListener("abort", reject);
    }
  };
}
