//! All that an instance can take from the server: four functions, and memory.

use bytes::Bytes;
use bytesize::ByteSize;
use wasmi::errors::LimiterError;
use wasmi::{Caller, Engine, Error, Linker, Memory, ResourceLimiter};

use super::abi::message;
use crate::model::limits::MAX_WHOLE_ROW;

const MAX_TABLES: usize = 4;
const MAX_TABLE_ELEMENTS: usize = 100_000;
const BYTES_PER_FUEL: usize = 16;

/// Why an import has interrupted a call that is to go on.
pub enum Pause {
    /// The import has used up the fuel, and returns this value when the call resumes.
    OutOfFuel(i32),
    Request(i32, Bytes),
}

#[derive(Default)]
pub struct State {
    limit: usize,
    /// `None` during the start section.
    pub memory: Option<Memory>,
    pub size: usize,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub pause: Option<Pause>,
    /// The limit that the instance has run into, which wasmi's error does not name.
    pub excess: Option<String>,
}

/// The most bytes of an output, a request or a scan's rows, given the limit of a module's memory.
pub fn max_buffer(memory: usize) -> usize {
    memory.min(MAX_WHOLE_ROW)
}

impl State {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    fn pause<T>(&mut self, pause: Pause) -> Result<T, Error> {
        self.pause = Some(pause);
        Err(Error::new("paused"))
    }

    fn check_buffer(&self, what: &str, size: usize) -> Result<(), Error> {
        match max_buffer(self.limit) {
            limit if size <= limit => Ok(()),
            limit => Err(Error::new(format!("its {what} is over {}", ByteSize(limit as u64)))),
        }
    }

    fn deny(&mut self, excess: String) -> Result<bool, LimiterError> {
        self.excess = Some(excess);
        Err(LimiterError::ResourceLimiterDeniedAllocation)
    }
}

impl ResourceLimiter for State {
    fn memory_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> Result<bool, LimiterError> {
        if desired > self.limit {
            let limit = ByteSize(self.limit as u64);
            return self
                .deny(format!("it wanted more memory than module_memory, which is {limit}"));
        }
        self.size = desired;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> Result<bool, LimiterError> {
        if desired > MAX_TABLE_ELEMENTS {
            return self.deny(format!("it wanted a table of over {MAX_TABLE_ELEMENTS} elements"));
        }
        Ok(true)
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        1
    }
}

/// The range of the module's memory that it has passed to an import.
fn span<'a>(
    caller: &'a mut Caller<'_, State>,
    address: u32,
    len: u32,
) -> Result<(&'a mut [u8], &'a mut State), Error> {
    let memory = caller.data().memory;
    let memory = memory.ok_or_else(|| Error::new("its start section calls an import"))?;
    let (bytes, state) = memory.data_and_store_mut(caller);
    match bytes.get_mut(address as usize..).and_then(|rest| rest.get_mut(..len as usize)) {
        Some(span) => Ok((span, state)),
        None => Err(Error::new(format!("{len} bytes at {address} are not within its memory"))),
    }
}

fn input(mut caller: Caller<'_, State>, address: u32, room: u32) -> Result<i32, Error> {
    let (span, state) = span(&mut caller, address, room)?;
    let (len, copied) = (state.input.len() as i32, span.len().min(state.input.len()));
    span[..copied].copy_from_slice(&state.input[..copied]);
    // wasmi looks at the fuel only where a block begins, and a block can hold any number of copies.
    match caller.get_fuel()?.checked_sub((copied / BYTES_PER_FUEL) as u64) {
        Some(fuel) => caller.set_fuel(fuel).map(|()| len),
        None => caller.data_mut().pause(Pause::OutOfFuel(len)),
    }
}

fn output(mut caller: Caller<'_, State>, address: u32, len: u32) -> Result<(), Error> {
    let (span, state) = span(&mut caller, address, len)?;
    state.check_buffer("output", state.output.len() + span.len())?;
    state.output.extend_from_slice(span);
    Ok(())
}

fn fail(mut caller: Caller<'_, State>, address: u32, len: u32) -> Result<(), Error> {
    Err(Error::new(format!("it failed: {}", message(span(&mut caller, address, len)?.0))))
}

fn request(mut caller: Caller<'_, State>, kind: i32, address: u32, len: u32) -> Result<i32, Error> {
    let (span, state) = span(&mut caller, address, len)?;
    state.check_buffer("request", span.len())?;
    state.pause(Pause::Request(kind, Bytes::copy_from_slice(span)))
}

pub fn linker(engine: &Engine) -> Result<Linker<State>, Error> {
    let mut linker = Linker::new(engine);
    linker
        .func_wrap("minke", "input", input)?
        .func_wrap("minke", "output", output)?
        .func_wrap("minke", "fail", fail)?
        .func_wrap("minke", "request", request)?;
    Ok(linker)
}
