//! A front that knows only `core`: a counter that adds up what it is fed.

use std::time::Duration;

use anabranch::internal::ModelInternals;
use anabranch::trace::{Array, jit, while_loop};
use anabranch::{Code, DType, Model, Result, RunOptions, Session, SessionOptions, Shape, Tensor};
use anabranch_front::picture::Style;
use anabranch_front::{
    Binding, Endpoint, Feed, Frontend, Imported, Initializer, Request, Resources, Source,
    Subnormals, Variables,
};
use anabranch_ir::{Datum, Origin, Type};
use anabranch_tensor::ensure;

const PROGRAM: &str = "
func main(%x: float32[], %sum: variable<float32[]>) -> (float32[]) {
    %old: float32[] = read(%sum)
    %new: float32[] = add(%old, %x)
    write(%sum, %new)
    yield %new
}";

#[derive(Debug)]
struct Counter;

struct Step([Feed; 1]);

impl Frontend for Counter {
    fn kind(&self) -> &'static str {
        "a counter"
    }

    fn subnormals(&self) -> Subnormals {
        Subnormals::Kept
    }

    fn inputs(&self) -> Vec<Endpoint> {
        vec![Endpoint::new("x", DType::F32, Shape::scalar())]
    }

    fn outputs(&self) -> Vec<Endpoint> {
        vec![Endpoint::new("total", DType::F32, Shape::scalar())]
    }

    fn initialize(&self, resources: &Resources) -> Result<Vec<Initializer>> {
        resources.variable("sum").write(Tensor::scalar(10f32).into()).map(|()| vec![])
    }

    fn prepare(&self, request: &Request) -> Result<Box<dyn Source>> {
        ensure!(request.feeds == ["x"] && request.fetches == ["total"], NotFound, "no such run");
        Ok(Box::new(Step([Feed { node: "x".into(), dtype: DType::F32, shape: Shape::scalar() }])))
    }
}

impl Source for Step {
    fn feeds(&self) -> &[Feed] {
        &self.0
    }

    fn import(&self, _: &[Type], resources: &Resources, _: Variables) -> Result<Imported> {
        let origin = Some(Origin::new("sum", "", &Origin::default()));
        let bindings = vec![Binding { datum: Datum::Variable(resources.variable("sum")), origin }];
        Ok(Imported { program: anabranch_ir::parse(PROGRAM)?, bindings, guards: vec![] })
    }
}

fn add(session: &Session, [x, total]: [&str; 2], amount: f32) -> f32 {
    session.run(&[total], &[(x, Tensor::scalar(amount))], &[]).unwrap()[0].item().unwrap()
}

#[test]
fn each_session_of_another_front_has_its_own_state() {
    let (model, names) = (Model::of(Counter), ["x", "total"]);
    let [first, second] = [(); 2].map(|()| Session::new(&model).unwrap());
    assert_eq!([add(&first, names, 1.0), add(&first, names, 2.0)], [11.0, 13.0]);
    assert_eq!(add(&second, names, 5.0), 15.0);
    let refusal = first.run(&["total"], &[("x", Tensor::scalar(1i32))], &[]).unwrap_err();
    assert_eq!(refusal.node(), Some("x"));
}

#[test]
fn another_front_is_saved_as_tensorflow_but_not_rewritten() {
    let (model, folder) = (Model::of(Counter), tempfile::tempdir().unwrap());
    let refusal = model.lower(None).unwrap_err();
    assert!(refusal.message().starts_with("cannot lower a counter"), "{refusal}");
    model.save(folder.path().join("saved")).unwrap();
    let saved = Model::load(folder.path().join("saved")).unwrap().lower(None).unwrap();
    let (session, names) = (Session::new(&saved).unwrap(), ["x:0", "total:0"]);
    assert_eq!([add(&session, names, 1.0), add(&session, names, 2.0)], [11.0, 13.0]);
}

#[test]
fn a_front_without_a_graph_is_described_and_drawn_from_its_program() {
    let summary = Counter.summary().unwrap();
    assert_eq!(Vec::from_iter(summary.ops.keys()), ["add", "read", "write"]);
    assert_eq!(summary.variables[0].0.name, "sum");
    let picture = Counter.picture(&Style { is_raw: false, show: |_| None }).unwrap();
    let main = &picture.panels[0];
    let headings = Vec::from_iter(main.items.iter().map(|item| &*item.heading));
    assert_eq!(headings, ["input", "input", "read", "add", "write", "result"]);
    let edges = Vec::from_iter(main.edges.keys().copied());
    assert_eq!(edges, [(0, 3), (1, 2), (1, 4), (2, 3), (3, 4), (3, 5)]);
}

#[test]
fn a_traced_function_has_a_sessions_timeout_and_reports() {
    let count = jit(|n: Array| while_loop(|i| Ok(i.lt(&n)), |i| Ok(i + 1.0), Array::from(0.0)));
    let count = count.with_options(SessionOptions::default().profile(true));
    assert_eq!(count.call(Array::from(1234.0)).unwrap().item::<f64>().unwrap(), 1234.0);
    assert!(count.profile().contains(" 1234 "), "{}", count.profile());
    assert_eq!(count.explain(), [""; 0]);
    let limits = RunOptions::default().timeout(Duration::from_millis(20));
    let late = count.call_with(Array::from(f64::INFINITY), &limits).unwrap_err();
    assert_eq!(late.code(), Code::DeadlineExceeded);
}
