//! Compiles a module, and refuses one that could not work.

use bytesize::ByteSize;
use wasmi::{CompilationMode, Config, Engine, ExternType, FuncType, Module, ValType};

use super::Sandbox;
use super::abi::{Exports, Hook, IMPORTS, Kind, VERSION, fault, message};
use super::instance::{Instance, Program};
use super::pool::Pool;
use crate::coprocessor::Arguments;
use crate::model::{Escaped, Result, suggest};

const PAGE: u64 = 64 << 10;
const MAX_CALL_DEPTH: usize = 2000;
const MAX_STACK_BYTES: usize = 1 << 20;

pub fn load(code: &[u8], arguments: &Arguments, sandbox: &Sandbox) -> Result<(Pool, Exports)> {
    let module = compile(code)?;
    check_imports(&module)?;
    check_memory(&module, sandbox.memory)?;
    if module.get_export(Hook::Version.name()).is_none() {
        return Err(fault(format!("it does not export 'minke_abi', which must return {VERSION}")));
    }
    let program = Program::new(module.clone(), arguments, sandbox.memory)?;
    let exports = check_exports(&module)?;
    let (mut instance, mut time) = (Instance::new(&program)?, sandbox.timeout);
    let version = instance.call_blocking(Hook::Version, Vec::new(), &mut time);
    match version.map_err(|error| fault(format!("minke_abi: {error}")))? {
        Some(VERSION) => {}
        Some(version) => {
            let cause = format!("it is for version {version} of the ABI, and this is {VERSION}");
            return Err(fault(cause));
        }
        None => return Err(fault(format!("minke_abi: it took more than {:?}", sandbox.timeout))),
    }
    // A module that loops leaves half the threads to the others.
    let pool = Pool::new(program, sandbox.threads / 2);
    pool.put_back(instance);
    Ok((pool, exports))
}

fn compile(code: &[u8]) -> Result<Module> {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager)
        .ignore_custom_sections(true)
        .set_max_recursion_depth(MAX_CALL_DEPTH)
        .set_max_stack_height(MAX_STACK_BYTES)
        .wasm_multi_memory(false)
        .wasm_custom_page_sizes(false)
        // A tail call of an import could not be resumed.
        .wasm_tail_call(false);
    // An engine frees no code until it is dropped, so each module has its own.
    Module::new(&Engine::new(&config), code).map_err(|error| {
        // An error in the text form goes on to quote its line.
        let error = error.to_string();
        let cause: Vec<_> = error.lines().take(2).map(str::trim).collect();
        let cause = cause.join(" ").replace("--> <anon>:", "at ");
        fault(format!("it is not a valid WebAssembly module: {}", message(cause.as_bytes())))
    })
}

fn check_imports(module: &Module) -> Result<()> {
    for import in module.imports() {
        let known = IMPORTS.iter().find(|it| import.module() == "minke" && it.0 == import.name());
        let advice = match known {
            Some(&(_, parameters, results)) => {
                let numbers = |count| vec![ValType::I32; count];
                if import.ty().func() == Some(&FuncType::new(numbers(parameters), numbers(results)))
                {
                    continue;
                }
                let list = |count| vec!["i32"; count].join(", ");
                format!("that must be a function ({}) -> ({})", list(parameters), list(results))
            }
            None if import.module().starts_with("wasi") => {
                "there is no WASI here, so build it for wasm32-unknown-unknown".into()
            }
            None => {
                format!("there are only these of 'minke': {}", IMPORTS.map(|it| it.0).join(", "))
            }
        };
        let [from, name] = [import.module(), import.name()].map(|it| Escaped::brief(it.as_bytes()));
        return Err(fault(format!("it imports '{from}.{name}': {advice}")));
    }
    Ok(())
}

fn check_memory(module: &Module, limit: usize) -> Result<()> {
    let Some(ExternType::Memory(memory)) = module.get_export("memory") else {
        return Err(fault("it does not export its memory as 'memory'"));
    };
    let (size, limit) = (ByteSize(memory.minimum().saturating_mul(PAGE)), ByteSize(limit as u64));
    if size > limit {
        return Err(fault(format!("its memory starts at {size}, and module_memory is {limit}")));
    }
    Ok(())
}

fn check_exports(module: &Module) -> Result<Exports> {
    let (mut exports, signature) = (Exports::default(), FuncType::new([], [ValType::I32]));
    for export in module.exports() {
        let (name, fits) = (export.name(), export.ty().func() == Some(&signature));
        if let Some(&hook) = Hook::ALL.iter().find(|hook| hook.name() == name) {
            if !fits {
                return Err(fault(format!("its export '{name}' must be a function () -> i32")));
            }
            exports.add(hook);
            continue;
        }
        // Compilers export things of their own, such as `calloc`, which is no misspelling of
        // `call`.
        let is_meant = name.starts_with("before") || name.starts_with("after");
        let names = Hook::ALL.iter().map(|hook| hook.name());
        let hint = (is_meant || fits).then(|| suggest::hint(name, names)).flatten();
        if is_meant || hint.is_some() {
            let hint = hint.map(|hint| format!(": {hint}")).unwrap_or_default();
            let name = Escaped::brief(name.as_bytes());
            return Err(fault(format!("it exports '{name}', which is no hook{hint}")));
        }
    }
    if exports.has_any(Kind::Filter)
        && !exports.has(Hook::PassesKey)
        && !exports.has(Hook::PassesCell)
    {
        return Err(fault("a filter must export 'passes_key' or 'passes_cell'"));
    }
    Ok(exports)
}
