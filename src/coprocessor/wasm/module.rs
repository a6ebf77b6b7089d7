//! A loaded module as a coprocessor, and the course of one call.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::Sandbox;
use super::abi::{ANSWER, CHANGE, Exports, Hook, Kind, PROCEED, Reply, fault};
use super::fields::{Reader, Writer};
use super::imports::max_buffer;
use super::instance::Step;
use super::pool::Pool;
use super::requests::Request;
use crate::coprocessor::{
    Call, Coprocessor, CustomFilter, Endpoint, Environment, LogObserver, MasterObserver,
    RegionObserver, Verdict,
};
use crate::model::Result;

/// Output of this size is not parsed on the thread that all coprocessors share.
const LARGE: usize = 64 << 10;

pub struct Module {
    pub sandbox: Arc<Sandbox>,
    pub pool: Arc<Pool>,
    pub exports: Exports,
}

/// Reads a module's output as a `T`, given some context. `None` if the hook can give none.
type Parse<C, T> = Option<fn(&mut Reader, &C) -> Result<T>>;

pub enum Decision<V, A> {
    Proceed,
    Change(V),
    Answer(A),
}

impl<V, A> Decision<V, A> {
    pub fn apply(self, value: &mut V) -> Verdict<A> {
        match self {
            Self::Proceed => {}
            Self::Change(changed) => *value = changed,
            Self::Answer(answer) => return Verdict::Answer(answer),
        }
        Verdict::Proceed
    }
}

impl Module {
    /// Calls a hook that the module has. Its requests are made from this future, as those of a
    /// native coprocessor are, and end with it.
    async fn invoke<T: Send + 'static>(
        &self,
        (hook, at): (Hook, &Environment),
        mut call: Option<&mut Call>,
        input: impl FnOnce(&mut Writer) + Send,
        read: impl FnOnce(Reply) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lane = self.pool.lane(hook, at);
        let _turn = lane.acquire().await;
        let (pool, table, input) = (self.pool.clone(), at.table.clone(), Writer::with(input));
        let beginning = async move {
            let mut instance = pool.take()?;
            instance.begin(hook, table, input);
            pool.advance(instance).await
        };
        let (mut instance, mut step) = self.sandbox.run(beginning).await?;
        loop {
            match step {
                Step::Ready => {}
                Step::Asking(kind, bytes) => {
                    let parsing = self.parse(bytes.len(), move || Request::parse(kind, bytes));
                    let limit = max_buffer(self.pool.program.memory);
                    let request = parsing.await?;
                    instance.respond(request.serve(at, call.as_deref_mut(), limit).await);
                }
                Step::Returned(code) => {
                    let result = match instance.finish(code) {
                        Ok(reply) => Ok(self.parse(reply.output.len(), || read(reply)).await?),
                        Err(refusal) => Err(refusal),
                    };
                    self.pool.put_back(instance);
                    return result;
                }
            }
            let pool = self.pool.clone();
            (instance, step) =
                self.sandbox.run(async move { pool.advance(instance).await }).await?;
        }
    }

    async fn parse<T: Send + 'static>(
        &self,
        bytes: usize,
        parse: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes < LARGE {
            return parse();
        }
        let parsed = self.sandbox.run_blocking(parse).await;
        parsed.unwrap_or_else(|| Err(fault("the sandbox has stopped")))
    }

    /// Calls a hook, if the module has it. `context` is made only then, and is passed to the
    /// parsers. The hook may change its input, or answer, only if there is a parser for that.
    pub async fn decide<C: Send + 'static, V: Send + 'static, A: Send + 'static>(
        &self,
        (hook, at): (Hook, &Environment),
        input: impl FnOnce(&mut Writer) + Send,
        context: impl FnOnce() -> C + Send,
        (change, answer): (Parse<C, V>, Parse<C, A>),
    ) -> Result<Decision<V, A>> {
        if !self.exports.has(hook) {
            return Ok(Decision::Proceed);
        }
        let context = context();
        let read = move |reply: Reply| match (reply.code, change, answer) {
            (PROCEED, ..) => Ok(Decision::Proceed),
            (CHANGE, Some(parse), _) => {
                Reader::whole("output", reply.output, |it| parse(it, &context))
                    .map(Decision::Change)
            }
            (ANSWER, _, Some(parse)) => {
                Reader::whole("output", reply.output, |it| parse(it, &context))
                    .map(Decision::Answer)
            }
            _ => reply.unexpected(),
        };
        self.invoke((hook, at), None, input, read).await
    }

    /// Calls a hook that can change nothing, but can answer.
    pub async fn ask(
        &self,
        call: (Hook, &Environment),
        input: impl FnOnce(&mut Writer) + Send,
    ) -> Result<Verdict> {
        Ok(self.decide(call, input, || (), (None, Some(nothing))).await?.apply(&mut ()))
    }

    /// Calls a hook that can only refuse.
    pub async fn tell(
        &self,
        call: (Hook, &Environment),
        input: impl FnOnce(&mut Writer) + Send,
    ) -> Result<()> {
        self.decide::<(), (), ()>(call, input, || (), (None, None)).await.map(drop)
    }
}

pub fn nothing<C>(_: &mut Reader, _: &C) -> Result<()> {
    Ok(())
}

#[async_trait]
impl Coprocessor for Module {
    async fn start(&self, at: &Environment) -> Result<()> {
        self.tell((Hook::Start, at), |out| out.rest(&self.pool.program.arguments)).await
    }

    async fn stop(&self, at: &Environment) -> Result<()> {
        self.tell((Hook::Stop, at), |_| {}).await
    }

    fn region_observer(&self) -> Option<&dyn RegionObserver> {
        let kinds = [Kind::Read, Kind::Write, Kind::Region];
        kinds.into_iter().any(|kind| self.exports.has_any(kind)).then_some(self)
    }

    fn master_observer(&self) -> Option<&dyn MasterObserver> {
        self.exports.has_any(Kind::Master).then_some(self)
    }

    fn log_observer(&self) -> Option<&dyn LogObserver> {
        self.exports.has_any(Kind::Log).then_some(self)
    }

    fn endpoint(&self) -> Option<&dyn Endpoint> {
        self.exports.has(Hook::Call).then_some(self)
    }

    fn filter(&self) -> Option<&dyn CustomFilter> {
        self.exports.has_any(Kind::Filter).then_some(self)
    }
}

#[async_trait]
impl Endpoint for Module {
    async fn call(&self, at: &Environment, call: &mut Call) -> Result<Vec<u8>> {
        let (method, argument) = (call.method.clone(), Bytes::clone(&call.argument));
        let input = |out: &mut Writer| {
            out.bytes(method.as_bytes());
            out.rest(&argument);
        };
        let read = |reply: Reply| match reply.code {
            ANSWER => Ok(reply.output.into()),
            _ => reply.unexpected(),
        };
        self.invoke((Hook::Call, at), Some(call), input, read).await
    }
}
