// A classifier with no SDK, written against ABI 1 in docs/reference/abi.md.
// Build it with `npm ci && npm run build`.
//
// A message goes to the output "urgent" if it has the header `Priority: high`,
// or has no such header and an AMQP priority of 5 or more. The rest go to "normal".

function classify(header: string | null, priority: u32): u64 {
  if (header === null) return send(priority >= 5 ? "urgent" : "normal");
  if (header == "high") return send("urgent");
  if (header == "low") return send("normal");
  return refuse("the Priority header is neither high nor low");
}

// The host holds addresses into these, so they are kept from the collector.
let input = new ArrayBuffer(0);
let output = new ArrayBuffer(0);

export function router_abi_1(): void {}

export function router_buffer(len: i32): usize {
  if (len > input.byteLength) input = new ArrayBuffer(len);
  return changetype<usize>(input);
}

export function router_classify(len: i32): u64 {
  at = changetype<usize>(input);
  skip(4); // body, subject, id, origin
  let header: string | null = null;
  const size = number();
  for (const end = at + size; at < end; ) {
    if (text() == "Priority") header = text();
    else skip(1);
  }
  skip(8); // route, and the seven text properties
  number(); // hops
  return classify(header, number());
}

// The address of the next field to read.
let at: usize = 0;

function number(): u32 {
  at += 4;
  return load<u32>(at - 4);
}

function text(): string {
  const size = number();
  at += size;
  return String.UTF8.decodeUnsafe(at - size, size);
}

function skip(fields: i32): void {
  while (fields-- > 0) {
    const size = number();
    at += size;
  }
}

function send(name: string): u64 {
  const size = String.UTF8.byteLength(name);
  // The tag, a list of one text, and an empty list of headers.
  return answer([1, 4 + size, size], name, 4);
}

function refuse(reason: string): u64 {
  return answer([3, String.UTF8.byteLength(reason)], reason, 0);
}

// Answers with some u32 numbers, then a string's bytes, then some zero bytes.
function answer(numbers: i32[], content: string, zeros: i32): u64 {
  const head = 4 * numbers.length;
  output = new ArrayBuffer(head + String.UTF8.byteLength(content) + zeros);
  const address = changetype<usize>(output);
  memory.copy(address, numbers.dataStart, head);
  String.UTF8.encodeUnsafe(changetype<usize>(content), content.length, address + head);
  return (u64(address) << 32) | u64(output.byteLength);
}

@external("wasi_snapshot_preview1", "fd_write")
declare function fd_write(fd: u32, pieces: usize, count: u32, written: usize): u32;

// asconfig.json puts this in place of the import env.abort, which the host lacks.
function abort(message: string | null, file: string | null, line: u32, column: u32): void {
  const report = `abort: ${message ? message : ""} at ${file ? file : ""}:${line}:${column}\n`;
  const bytes = String.UTF8.encode(report);
  const piece = memory.data(12, 4);
  store<u32>(piece, changetype<usize>(bytes));
  store<u32>(piece + 4, bytes.byteLength);
  fd_write(2, piece, 1, piece + 8);
  unreachable();
}
