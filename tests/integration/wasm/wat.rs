//! Writes modules in text form, and the fields that they exchange with the server.

pub const CHANGE: i32 = 1;
pub const ANSWER: i32 = 2;
pub const REFUSE: i32 = 3;

pub const LOG: i32 = 0;
pub const ARGUMENTS: i32 = 1;
pub const PLACE: i32 = 2;
pub const GET: i32 = 3;
pub const SCAN: i32 = 4;
pub const MUTATE: i32 = 5;
pub const NEXT_ROWS: i32 = 6;

const PRELUDE: &str = r#"
  (import "minke" "input" (func $input (param i32 i32) (result i32)))
  (import "minke" "output" (func $output (param i32 i32)))
  (import "minke" "fail" (func $fail (param i32 i32)))
  (import "minke" "request" (func $request (param i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (table $table 1 funcref)
  (global $calls (mut i32) (i32.const 0))
  (func (export "minke_abi") (result i32) (i32.const 1))
  (func $recurse (call $recurse))
  (func $echo (call $output (i32.const 0) (call $input (i32.const 0) (i32.const 65536))))
  ;; A length in two bytes.
  (func $length (param $at i32) (param $n i32)
    (i32.store8 (local.get $at) (i32.or (local.get $n) (i32.const 0x80)))
    (i32.store8 offset=1 (local.get $at) (i32.shr_u (local.get $n) (i32.const 7))))
  ;; Puts the input in f:q of the table and row that end at $at.
  (func $record (param $at i32) (local $n i32)
    (local.set $n (call $input (i32.add (local.get $at) (i32.const 9)) (i32.const 16000)))
    (call $length (local.get $at) (i32.add (local.get $n) (i32.const 7)))
    (i64.store32 offset=3 (local.get $at) (i64.const 0x71016601))
    (i32.store8 offset=2 (local.get $at) (i32.const 0))
    (call $length (i32.add (local.get $at) (i32.const 7)) (local.get $n))
    (drop (call $request (i32.const 5) (i32.const 0)
      (i32.add (local.get $at) (i32.add (local.get $n) (i32.const 9))))))
"#;

/// A module of hooks, each a name and a body.
pub fn module<B: AsRef<str>>(hooks: impl IntoIterator<Item = (&'static str, B)>) -> String {
    let function = |(name, body): (_, B)| {
        format!("(func (export \"{name}\") (result i32) {})\n", body.as_ref())
    };
    format!("(module {PRELUDE} {})", hooks.into_iter().map(function).collect::<String>())
}

/// Puts bytes at address 0.
fn store(bytes: &[u8]) -> String {
    let store = |(at, byte)| format!("(i32.store8 (i32.const {at}) (i32.const {byte}))");
    bytes.iter().enumerate().map(store).collect()
}

pub fn output(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    format!("{} (call $output (i32.const 0) (i32.const {}))", store(bytes), bytes.len())
}

/// Returns a code, with this output.
pub fn reply(code: i32, bytes: impl AsRef<[u8]>) -> String {
    format!("{} (return (i32.const {code}))", output(bytes))
}

/// Returns a code, with the input as output.
pub fn echo(code: i32) -> String {
    format!("(call $echo) (return (i32.const {code}))")
}

/// Makes a request, and refuses with its error if it fails.
pub fn request(kind: i32, bytes: &[u8]) -> String {
    let call =
        format!("(call $request (i32.const {kind}) (i32.const 0) (i32.const {}))", bytes.len());
    format!("{} (if {call} (then {}))", store(bytes), echo(REFUSE))
}

/// Does something if the input has this byte at this offset, and otherwise returns 0.
pub fn when(offset: usize, byte: u8, then: &str) -> String {
    format!(
        "(drop (call $input (i32.const 0) (i32.const 100)))
         (if (i32.eq (i32.load8_u (i32.const {offset})) (i32.const {byte})) (then {then}))
         (i32.const 0)"
    )
}

/// A hook that puts its input in the row of its name in the table `seen`.
pub fn recording(hook: &'static str) -> (&'static str, String) {
    let head = [field("seen"), field(hook)].concat();
    (hook, format!("{} (call $record (i32.const {})) (i32.const 0)", store(&head), head.len()))
}

pub fn field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    assert!(bytes.len() < 0x80);
    [&[bytes.len() as u8], bytes].concat()
}

/// An edit or a column of the family `f`.
pub fn item(tag: u8, qualifier: &str, value: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![tag], field("f"), field(qualifier), field(value)].concat()
}

/// A cell of the family `f`, at time 7.
pub fn cell(qualifier: &str, value: &str) -> Vec<u8> {
    [vec![0x80], field("f"), field(qualifier), 7u64.to_le_bytes().into(), field(value)].concat()
}

/// A row that has only `f:q`.
pub fn row(key: &str, value: &str) -> Vec<u8> {
    [field(key), field(cell("q", value))].concat()
}

/// A put of `f:q`, without the fields that can be left off.
pub fn put(key: &str, value: &str) -> Vec<u8> {
    [field(key), field(item(0, "q", value))].concat()
}
