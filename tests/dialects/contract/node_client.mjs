// Reads [{dialect, body}] on stdin, and prints what the SDK's stream helper makes of each body.
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const { OpenAI } = createRequire(`${process.argv[2]}/`)("openai");

async function accept({ dialect, body }) {
  const fetch = async () => new Response(body, { headers: { "content-type": "text/event-stream" } });
  const client = new OpenAI({ apiKey: "key", baseURL: "http://127.0.0.1/v1", fetch, maxRetries: 0 });
  if (dialect === "chat") {
    const stream = client.chat.completions.stream({ model: "m", messages: [] });
    const { message } = (await stream.finalChatCompletion()).choices[0];
    return { text: message.content ?? "", calls: (message.tool_calls ?? []).map((call) => call.function.name) };
  }
  const { output } = await client.responses.stream({ model: "m", input: "Hello." }).finalResponse();
  const parts = output.filter((item) => item.type === "message").flatMap((item) => item.content);
  const calls = output.filter((item) => ["function_call", "custom_tool_call"].includes(item.type));
  return { text: parts.map((part) => part.text ?? "").join(""), calls: calls.map((item) => item.name) };
}

const results = [];
for (const each of JSON.parse(await text(process.stdin))) {
  results.push(await accept(each).catch((error) => ({ error: String(error) })));
}
console.log(JSON.stringify(results));
