;; A filter that passes the rows whose key ends with the first byte of its argument, and of those
;; the cells whose value ends with the second.
(module
  (import "minke" "input" (func $input (param i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "minke_abi") (result i32) (i32.const 1))

  (func (export "start_filter") (result i32)
    (drop (call $input (i32.const 0) (i32.const 2)))
    (i32.const 0))

  (func $last_byte (result i32)
    (i32.load8_u offset=15 (call $input (i32.const 16) (i32.const 1000))))

  (func (export "passes_key") (result i32)
    (i32.eq (call $last_byte) (i32.load8_u (i32.const 0))))

  (func (export "passes_cell") (result i32)
    (i32.eq (call $last_byte) (i32.load8_u (i32.const 1)))))
