//! One instance of a module, and a call of it that can be paused.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use wasmi::{Linker, Module, Store, TrapCode, TypedFunc, TypedResumableCall, Val};

use super::abi::{ARGUMENTS, Hook, LOG, REFUSE, Reply, fault, message};
use super::imports::{self, Pause, State};
use crate::coprocessor::Arguments;
use crate::model::{Error, Result, varint};
use crate::runtime::time::Instant;

/// A module runs this many instructions between two looks at the clock.
const FUEL: u64 = 20_000;
/// A start section cannot be paused, and may run this many instructions.
const START_FUEL: u64 = 200_000;
const MAX_LINES_PER_CALL: u32 = 1000;

/// What the instances of a module share.
pub struct Program {
    module: Module,
    linker: Linker<State>,
    pub arguments: Vec<u8>,
    pub memory: usize,
}

impl Program {
    pub fn new(module: Module, given: &Arguments, memory: usize) -> Result<Arc<Self>> {
        let linker = imports::linker(module.engine()).map_err(|error| fault(error.to_string()))?;
        let mut arguments = Vec::new();
        for text in given.iter().flat_map(|(key, value)| [key, value]) {
            varint::put_bytes(&mut arguments, text.as_bytes());
        }
        Ok(Arc::new(Self { module, linker, arguments, memory }))
    }
}

/// Why a call is not running.
pub enum Step {
    /// It goes on with [`Instance::run`].
    Ready,
    /// It has made a request of this kind, and waits for [`Instance::respond`].
    Asking(i32, Bytes),
    Returned(i32),
}

enum Next {
    Call(Hook),
    Refuel(wasmi::TypedResumableCallOutOfFuel<i32>),
    /// Resumes the call with this result of the import that paused it.
    Return(wasmi::TypedResumableCallHostTrap<i32>, i32),
}

pub struct Instance {
    program: Arc<Program>,
    store: Store<State>,
    hooks: Vec<Option<TypedFunc<(), i32>>>,
    first_size: usize,
    next: Option<Next>,
    /// The hook and table of the current call, for its lines in the log.
    hook_name: &'static str,
    table: Option<Arc<str>>,
    lines: u32,
    failed_request: Option<Error>,
}

impl Instance {
    pub fn new(program: &Arc<Program>) -> Result<Box<Self>> {
        let mut store = Store::new(program.module.engine(), State::new(program.memory));
        store.limiter(|state| state);
        let started = store
            .set_fuel(START_FUEL)
            .and_then(|()| program.linker.instantiate_and_start(&mut store, &program.module));
        let instance = started.map_err(|error| {
            fault(match error.as_trap_code() {
                Some(TrapCode::OutOfFuel) => "its start section runs for too long".into(),
                _ => format!("it cannot be started: {}", cause(&mut store, &error)),
            })
        })?;
        store.data_mut().memory = instance.get_memory(&store, "memory");
        let find = |hook: &Hook| instance.get_typed_func(&store, hook.name()).ok();
        Ok(Box::new(Self {
            program: program.clone(),
            hooks: Hook::ALL.iter().map(find).collect(),
            first_size: store.data().size,
            store,
            next: None,
            hook_name: "",
            table: None,
            lines: 0,
            failed_request: None,
        }))
    }

    /// Whether the instance has grown too much to be reused. Its memory never shrinks, so a leak
    /// would in the end fail some later call.
    pub fn is_bloated(&self) -> bool {
        self.store.data().size > self.first_size.midpoint(self.program.memory)
    }

    pub fn begin(&mut self, hook: Hook, table: Option<Arc<str>>, input: Vec<u8>) {
        let state = self.store.data_mut();
        (state.input, state.output) = (input, Vec::new());
        (self.next, self.hook_name, self.table) = (Some(Next::Call(hook)), hook.name(), table);
        (self.lines, self.failed_request) = (0, None);
    }

    /// Runs for some microseconds. After an error the instance is of no more use.
    pub fn run(&mut self) -> Result<Step> {
        let store = &mut self.store;
        let needed =
            if let Some(Next::Refuel(call)) = &self.next { call.required_fuel() } else { 0 };
        store.set_fuel(FUEL.saturating_add(needed)).map_err(|error| fault(error.to_string()))?;
        let ran = match self.next.take().ok_or_else(|| fault("it has no call under way"))? {
            Next::Call(hook) => self.hooks[hook as usize]
                .ok_or_else(|| fault("it has no such hook"))?
                .call_resumable(&mut *store, ()),
            Next::Refuel(call) => call.resume(&mut *store),
            Next::Return(call, value) => call.resume(&mut *store, &[Val::I32(value)]),
        };
        let call = match ran.map_err(|error| fault(cause(store, &error)))? {
            TypedResumableCall::Finished(code) => return Ok(Step::Returned(code)),
            TypedResumableCall::OutOfFuel(call) => {
                self.next = Some(Next::Refuel(call));
                return Ok(Step::Ready);
            }
            TypedResumableCall::HostTrap(call) => call,
        };
        let pause = store.data_mut().pause.take();
        match pause.ok_or_else(|| fault(call.host_error().to_string()))? {
            Pause::OutOfFuel(value) => self.next = Some(Next::Return(call, value)),
            Pause::Request(kind, request) => {
                self.next = Some(Next::Return(call, 0));
                match kind {
                    LOG => self.log(&request)?,
                    ARGUMENTS => self.respond(Ok(self.program.arguments.clone())),
                    _ => return Ok(Step::Asking(kind, request)),
                }
            }
        }
        Ok(Step::Ready)
    }

    fn log(&mut self, line: &[u8]) -> Result<()> {
        self.lines += 1;
        if self.lines > MAX_LINES_PER_CALL {
            return Err(fault(format!(
                "it logged more than {MAX_LINES_PER_CALL} lines in one call"
            )));
        }
        let (hook, table) = (self.hook_name, self.table.as_deref());
        tracing::info!(table, hook, "a module says: {}", message(line));
        Ok(())
    }

    pub fn respond(&mut self, response: Result<Vec<u8>>) {
        if let Some(Next::Return(_, value)) = &mut self.next {
            *value = response.is_err().into();
        }
        self.store.data_mut().input = response
            .unwrap_or_else(|error| self.failed_request.insert(error).to_string().into_bytes());
    }

    /// Takes the output of a call that has returned `code`. If the call refused, that is an error.
    pub fn finish(&mut self, code: i32) -> Result<Reply> {
        let state = self.store.data_mut();
        state.input = Vec::new();
        let output = std::mem::take(&mut state.output);
        if code != REFUSE {
            return Ok(Reply { code, output: output.into() });
        }
        // An error that the module only passes on keeps its kind, so that clients retry an outage.
        let passed_on = self.failed_request.take().filter(|it| it.to_string().as_bytes() == output);
        Err(passed_on.unwrap_or_else(|| match output.is_empty() {
            true => fault("it refused"),
            false => fault(message(&output)),
        }))
    }

    /// Makes a whole call on this thread, and takes its time from `left`. `None` if that runs out.
    pub fn call_blocking(
        &mut self,
        hook: Hook,
        input: Vec<u8>,
        left: &mut Duration,
    ) -> Result<Option<i32>> {
        let started = Instant::now();
        self.begin(hook, None, input);
        loop {
            let (step, taken) = (self.run()?, started.elapsed());
            match step {
                _ if taken > *left => return Ok(None),
                Step::Ready => {}
                Step::Asking(..) => {
                    self.respond(Err(fault("this hook can only log and read the arguments")))
                }
                Step::Returned(code) => {
                    *left -= taken;
                    return Ok(Some(code));
                }
            }
        }
    }
}

fn cause(store: &mut Store<State>, error: &wasmi::Error) -> String {
    store.data_mut().excess.take().unwrap_or_else(|| match error.as_trap_code() {
        Some(TrapCode::StackOverflow) => "it overflowed its stack".into(),
        Some(trap) => format!("it trapped: {trap}"),
        None => message(error.to_string().as_bytes()),
    })
}
