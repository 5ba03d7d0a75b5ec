"""Assume, Augment and Learn on Omniglot: train with no labels, then classify characters that were never seen."""

import argparse

import torch

import fewshot_unsup as fu

# The best cells of Antoniou and Storkey 2019, as (accuracy, augmentations) by (ways, shots).
PUBLISHED_CELLS = {
    "protonet": {
        (5, 1): (84.66, "CHV+DROP"),
        (5, 5): (89.14, "CHV"),
        (20, 1): (68.79, "CHV+DROP"),
        (20, 5): (74.28, "CHV"),
    },
    "maml++": {(5, 1): (88.40, "CHVW"), (5, 5): (97.96, "CHVW"), (20, 1): (70.21, "CHVW"), (20, 5): (88.32, "CHVW")},
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument(
    "--method", choices=["protonet", "maml", "maml++", "ours"], default="protonet", help="the paper's, or our recipe"
)
parser.add_argument(
    "--protocol",
    choices=["tuned", "paper"],
    default="tuned",
    help="our faster settings on unseen alphabets, or the paper's settings on its authors' split",
)
parser.add_argument("--augmentations", help="such as CHVR+DROP+CUT; if omitted, CHVW, or the paper's best for the cell")
parser.add_argument("--ways", type=int, default=5, help="classes in a test task")
parser.add_argument("--shots", type=int, default=1, help="labeled examples of each")
parser.add_argument("--minutes", type=float, default=3, help="the training budget")
parser.add_argument("--steps", type=int, help="a budget in steps, instead of minutes; the authors' is 50000")
parser.add_argument("--tasks", type=int, default=1000, help="test tasks")
parser.add_argument("--root", help="the directory that holds omniglot-py/")
parser.add_argument("--seed", type=int, default=0, help="fixes the initial weights and the training tasks")
args = parser.parse_args()
is_paper_protocol = args.protocol == "paper"
if is_paper_protocol and args.method not in PUBLISHED_CELLS:
    parser.error(f"--protocol paper needs --method protonet or maml++, but got {args.method}.")
torch.manual_seed(args.seed)

train, validation, test = fu.datasets.omniglot(args.root, split="shuffled" if is_paper_protocol else "sorted")
_, best_codes = PUBLISHED_CELLS.get(args.method, {}).get((args.ways, args.shots), (None, "CHVW"))
codes = args.augmentations or (best_codes if is_paper_protocol else "CHVW")
augmentation = fu.Augmentation.aal(codes, "omniglot")


def make_labeled_sampler(images: fu.ImageSet) -> fu.LabeledTaskSampler:
    return fu.LabeledTaskSampler(images.images, images.labels, ways=args.ways, shots=args.shots, seed=1)


def build_paper_setup() -> tuple[fu.MetaLearner, fu.TaskSampler]:
    """The library's defaults are the paper's, except that its authors' MAML++ is transductive."""
    if args.method == "protonet":
        method = fu.ProtoNet(fu.Conv4(channels=1))
    else:
        method = fu.MAMLPlusPlus(fu.Conv4(channels=1), features=64, ways=args.ways, transductive=True)
    tasks = fu.TaskSampler(train.images, augmentation, ways=args.ways, shots=args.shots, seed=args.seed)
    return fu.MetaLearner(method), tasks


def build_tuned_setup() -> tuple[fu.MetaLearner, fu.TaskSampler]:
    if args.method == "protonet":
        # The paper trains with the ways that it tests with. Prototypes learn faster from one wide task.
        tasks = fu.TaskSampler(train.images, augmentation, ways=100, batch_size=1, seed=args.seed)
        return fu.MetaLearner(fu.ProtoNet(fu.Conv4(channels=1), temperature=10), lr=3e-3), tasks
    method_class = {"maml": fu.MAML, "maml++": fu.MAMLPlusPlus}[args.method]
    method = method_class(fu.Conv4(channels=1), features=64, ways=args.ways, inner_steps=3)
    torch.nn.init.zeros_(method.head.weight)
    # The paper leaves the support clean. Augmenting it too keeps the self-supervised tasks from becoming too easy.
    options = {"views": 2, "augment_support": True, "seed": args.seed}
    tasks = fu.TaskSampler(train.images, augmentation, ways=args.ways, shots=args.shots, **options)
    return fu.MetaLearner(method, lr=2e-3, weight_decay=0.05), tasks


budget = {
    "steps": args.steps,
    "minutes": None if args.steps else args.minutes,
    "validation": make_labeled_sampler(validation),
}
if args.method == "ours":
    learner = fu.recipes.pretrain(train.images, kind="handwriting", seed=args.seed, **budget)
else:
    learner, training_tasks = build_paper_setup() if is_paper_protocol else build_tuned_setup()
    learner.fit(training_tasks, **budget)

name = "our recipe" if args.method == "ours" else f"{args.method} with {codes}"
print(f"{learner.history}\n\nOmniglot test classes, {args.ways}-way {args.shots}-shot")
result = learner.evaluate(make_labeled_sampler(test), tasks=args.tasks)
print(f"{name}: {result}")
for method_name in [args.method] if is_paper_protocol else PUBLISHED_CELLS:
    if cell := PUBLISHED_CELLS[method_name].get((args.ways, args.shots)):
        accuracy, published_codes = cell
        print(f"published, {method_name} with {published_codes} and full training: {accuracy:.2f}%")
