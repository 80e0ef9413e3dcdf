//! The state behind a gate's lock: its endpoints, its line of waiting requests, and who goes next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{info, warn};

use super::member::{Evidence, Member};
use super::prober::Prober;
use super::status::GateStatus;
use crate::config::{BaseUrl, Upstream};
use crate::policy::readiness::{self, State};
use crate::policy::rule::Action;
use crate::telemetry::{Metrics, log};
use crate::upstream::Endpoint;

const RAMP: Duration = Duration::from_secs(1);
const RAMP_TICK: Duration = Duration::from_millis(5);

/// A place in line: oldest first, except that a request steps back each time it closes the gate. So one that
/// always fails cannot starve the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub holds: u32,
    pub arrived: Instant,
}

pub struct Grant {
    pub endpoint: Arc<Endpoint>,
    pub member: u64,
    /// Whether this is the one try that a held endpoint is allowed.
    turn: bool,
}

struct Waiter {
    avoid: Option<u64>,
    /// Dropped unused if the gate is blocked.
    sender: oneshot::Sender<Grant>,
}

/// Lets a backlog out gently: a hundred a second at first, and all of it within `RAMP`.
struct Ramp {
    started: Instant,
    released: usize,
}

impl Ramp {
    fn allows(&self, now: Instant, waiting: usize) -> bool {
        let share = (now - self.started).div_duration_f64(RAMP);
        share >= 1.0
            || self.released as f64
                <= 100.0 * share + (self.released + waiting) as f64 * share * share
    }
}

pub struct Keeper {
    pub config: Arc<Upstream>,
    /// Those who wait for the gate without standing in line.
    pub seated: usize,
    members: Vec<Member>,
    paused: Option<String>,
    state: State,
    announced: Option<State>,
    line: BTreeMap<(Rank, u64), Waiter>,
    ramp: Option<Ramp>,
    alarm: Option<Instant>,
    in_flight: usize,
    rotation: usize,
    serial: u64,
}

impl Keeper {
    pub fn new(config: Arc<Upstream>) -> Self {
        Self {
            announced: config.readiness.probes.is_empty().then_some(State::Ready),
            config,
            seated: 0,
            members: Vec::new(),
            paused: None,
            state: State::Waiting,
            line: BTreeMap::new(),
            ramp: None,
            alarm: None,
            in_flight: 0,
            rotation: 0,
            serial: 0,
        }
    }

    pub fn reconfigure(
        &mut self,
        config: Arc<Upstream>,
        urls: &[BaseUrl],
        metrics: &Metrics,
    ) -> Vec<Prober> {
        let probed = !config.readiness.probes.is_empty();
        // An endpoint's health says nothing once probes have come or gone.
        let comparable = probed != self.config.readiness.probes.is_empty();
        let mut previous = std::mem::take(&mut self.members);
        for (index, url) in urls.iter().enumerate() {
            let same = |old: &Member| {
                old.endpoint.url.same_origin(url) && old.endpoint.url.path == url.path
            };
            let old = previous
                .iter()
                .position(same)
                .map(|position| previous.swap_remove(position));
            let endpoint = Arc::new(Endpoint::new(
                url.clone(),
                config.transport.clone(),
                old.as_ref().map(|old| &*old.endpoint),
            ));
            let twin = self
                .members
                .iter()
                .any(|member| member.label == url.to_string());
            let label = if twin {
                format!("{url} #{}", index + 1)
            } else {
                url.to_string()
            };
            self.serial += 1;
            self.members.push(match old.filter(|_| comparable) {
                Some(mut member) => {
                    (member.endpoint, member.label) = (endpoint, label);
                    member
                }
                None => Member::new(self.serial, endpoint, label, probed),
            });
        }
        if config.rules.iter().all(|rule| rule.action != Action::Hold) {
            self.end_holds();
        }
        self.config = config;
        self.members
            .iter()
            .map(|member| Prober::new(member, &self.config, metrics))
            .collect()
    }

    pub fn member(&mut self, id: u64) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    pub fn set_pause(&mut self, reason: Option<String>) {
        if reason.is_none() {
            self.end_holds();
        }
        self.paused = reason;
    }

    fn end_holds(&mut self) {
        self.members
            .iter_mut()
            .filter(|member| member.turns.is_some())
            .for_each(Member::open);
    }

    pub fn is_awaited(&self) -> bool {
        self.seated > 0 || !self.line.is_empty()
    }

    pub fn doubt_unprobed(&mut self) {
        for member in self
            .members
            .iter_mut()
            .filter(|_| self.config.readiness.probes.is_empty())
        {
            member.learn(
                Evidence::Unreachable("connecting".into()),
                false,
                &self.config,
            );
        }
    }

    pub fn try_grant(&mut self, avoid: Option<u64>) -> Option<Grant> {
        let free = self.state == State::Ready
            && self.line.is_empty()
            && self.in_flight < self.config.max_concurrent;
        free.then(|| self.grant(avoid))
    }

    fn grant(&mut self, avoid: Option<u64>) -> Grant {
        self.in_flight += 1;
        self.any_member(avoid)
    }

    /// The next in rotation: a ready one if there is any, and other than `avoid` if there is a choice.
    pub fn any_member(&mut self, avoid: Option<u64>) -> Grant {
        let count = self.members.len();
        let candidates = (1..=count).map(|step| (self.rotation + step) % count);
        let flaws = |index: &usize| {
            (
                !self.members[*index].is_ready(),
                Some(self.members[*index].id) == avoid,
            )
        };
        self.rotation = candidates.min_by_key(flaws).unwrap_or(0);
        let member = &self.members[self.rotation];
        Grant {
            endpoint: member.endpoint.clone(),
            member: member.id,
            turn: false,
        }
    }

    pub fn take_back(&mut self, grant: &Grant, evidence: Evidence) {
        self.in_flight -= 1;
        if let Some(member) = self
            .members
            .iter_mut()
            .find(|member| member.id == grant.member)
        {
            member.learn(evidence, grant.turn, &self.config);
        }
    }

    pub fn enqueue(
        &mut self,
        rank: Rank,
        avoid: Option<u64>,
        sender: oneshot::Sender<Grant>,
    ) -> (Rank, u64) {
        self.serial += 1;
        self.line
            .insert((rank, self.serial), Waiter { avoid, sender });
        (rank, self.serial)
    }

    pub fn dequeue(&mut self, key: (Rank, u64)) {
        self.line.remove(&key);
    }

    /// Acts on whatever has changed. Returns whether the alarm did.
    pub fn settle(&mut self) -> bool {
        let calm = |member: &Member| member.is_ready() && member.announced == Some(State::Ready);
        if self.state == State::Ready
            && self.paused.is_none()
            && self.line.is_empty()
            && self.members.iter().all(calm)
        {
            self.ramp = None;
            return self.alarm.take().is_some();
        }
        let now = Instant::now();
        if !self.is_awaited() || self.state == State::Ready {
            // Nobody is waiting to take a turn, so the end of the delay is all there is to go on.
            self.members
                .iter_mut()
                .filter(|member| member.turns.is_some_and(|turns| turns.next <= now))
                .for_each(Member::open);
        }
        let states = self.members.iter().map(|member| member.health.state);
        let state = readiness::overall(states, self.config.readiness.quorum, self.paused.is_some());
        if state == State::Ready && self.state != State::Ready {
            self.ramp = Some(Ramp {
                started: now,
                released: 0,
            });
        }
        self.state = state;
        self.announce();
        match state {
            State::Ready => self.release(now),
            State::Waiting => self.offer_turns(now),
            State::Blocked => self.line.clear(),
            State::Paused => {}
        }
        self.ramp.take_if(|ramp| {
            state != State::Ready || self.line.is_empty() || now >= ramp.started + RAMP
        });

        let turns = self
            .members
            .iter()
            .filter_map(|member| member.turns)
            .map(|turns| turns.next)
            .filter(|next| *next > now);
        let tick = self.ramp.as_ref().map(|_| {
            self.alarm
                .filter(|alarm| *alarm > now && *alarm <= now + RAMP_TICK)
                .unwrap_or(now + RAMP_TICK)
        });
        let alarm = turns.chain(tick).min();
        std::mem::replace(&mut self.alarm, alarm) != alarm
    }

    fn release(&mut self, now: Instant) {
        while self.in_flight < self.config.max_concurrent
            && self
                .ramp
                .as_ref()
                .is_none_or(|ramp| ramp.allows(now, self.line.len()))
            && let Some((_, waiter)) = self.line.pop_first()
        {
            self.ramp.iter_mut().for_each(|ramp| ramp.released += 1);
            let grant = self.grant(waiter.avoid);
            self.hand(waiter, grant);
        }
    }

    fn offer_turns(&mut self, now: Instant) {
        while self.in_flight < self.config.max_concurrent
            && let Some(member) = self
                .members
                .iter_mut()
                .find(|member| member.turns.is_some_and(|turns| turns.next <= now))
            && let Some((_, waiter)) = self.line.pop_first()
        {
            member.lend_turn(now);
            let grant = Grant {
                endpoint: member.endpoint.clone(),
                member: member.id,
                turn: true,
            };
            self.in_flight += 1;
            self.hand(waiter, grant);
        }
    }

    fn hand(&mut self, waiter: Waiter, grant: Grant) {
        if let Err(grant) = waiter.sender.send(grant) {
            self.take_back(&grant, Evidence::None);
        }
    }

    /// Logs each change once. An endpoint's change that moves the whole gate is told as the gate's.
    fn announce(&mut self) {
        let news = self.announced != Some(self.state)
            && (self.paused.is_some() || self.members.iter().any(Member::is_known));
        let (upstream, several) = (&*self.config.name, self.members.len() > 1);
        let mut cause = None;
        for member in self.members.iter_mut().filter(|member| member.is_known()) {
            let state = member.health.state;
            if member.announced.replace(state) != Some(state) {
                let (endpoint, reason) = (member.label.clone(), member.reason(&self.config));
                if news {
                    cause = Some((endpoint, reason));
                } else if state == State::Ready {
                    info!(target: log::GATE, upstream, endpoint, reason, "endpoint is {state}");
                } else {
                    warn!(target: log::GATE, upstream, endpoint, reason, "endpoint is {state}");
                }
            }
        }
        if news {
            let (state, endpoint) = (
                self.state,
                cause.as_ref().map(|(endpoint, _)| endpoint.as_str()),
            );
            let reason = match &cause {
                Some((_, cause)) if several && state == State::Waiting => {
                    format!("{}: {cause}", self.reason())
                }
                _ => self.reason(),
            };
            self.announced = Some(state);
            match state {
                State::Ready | State::Paused => {
                    info!(target: log::GATE, upstream, endpoint, reason, "upstream is {state}")
                }
                State::Waiting | State::Blocked => {
                    warn!(target: log::GATE, upstream, endpoint, reason, "upstream is {state}")
                }
            }
        }
    }

    fn reason(&self) -> String {
        let ready = self
            .members
            .iter()
            .filter(|member| member.is_ready())
            .count();
        let tally = format!("{ready} of {} endpoints ready", self.members.len());
        let blocked = self
            .members
            .iter()
            .find(|member| member.health.state == State::Blocked);
        match (&self.paused, &self.members[..], blocked) {
            (Some(reason), ..) => reason.clone(),
            (None, [only], _) => only.reason(&self.config),
            (None, _, Some(member)) if self.state == State::Blocked => {
                format!("{tally}: {}", member.reason(&self.config))
            }
            _ if self.config.readiness.quorum > ready.max(1) => {
                format!("{tally}, {} needed", self.config.readiness.quorum)
            }
            _ => tally,
        }
    }

    pub fn status(&self) -> GateStatus {
        let endpoints = self
            .members
            .iter()
            .map(|member| member.status(&self.config))
            .collect();
        GateStatus {
            state: self.state,
            reason: self.reason(),
            endpoints,
        }
    }

    pub fn has_endpoint(&self, url: &BaseUrl) -> bool {
        self.members
            .iter()
            .any(|member| member.endpoint.url == *url)
    }

    pub fn ready_endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.members
            .iter()
            .filter(|member| member.is_ready())
            .map(|member| member.endpoint.clone())
            .collect()
    }
}
