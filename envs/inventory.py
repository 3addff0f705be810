"""Stocking many products in one store room, and the textbook rule for it."""

import numpy as np
from gymnasium import spaces

from rlgumbel.envs.batched import BatchedTask, Info, SingleTask, VectorTask
from rlgumbel.support.names import check_range

# Stock is counted in days of a product's mean demand, and money in the list cost of one such day.
CHOICES = 6
"""An order is for 0 to 5 days of mean demand."""
SHELF = 8.0
ROOM_PER_PRODUCT = 4.0
WEEK = np.array([0.7, 0.7, 0.8, 0.9, 1.3, 1.7, 0.9])
DEMAND_SHAPE = 6.0
PRICE, ORDER_FEE, HOLDING = 1.6, 0.3, 0.04
OFFER_CHANCE, OFFER_COST = 0.15, 0.75
OUTAGE_CHANCE = 0.1
DAYS = 56


class Inventory(BatchedTask):
    """Each morning, order each of `products` products; the goods arrive that night. The reward is the day's profit.

    Demand is gamma-distributed around a weekly pattern, and what is not in stock is a lost sale. Each order
    costs a fee, stock costs rent, and some days a supplier has an offer or is closed. Deliveries that
    overfill the shared room are cut in proportion, and paid for all the same. The mask forbids ordering from
    a closed supplier, or more than the product's own shelf holds.

    The observation is each product's stock, cost today and whether its supplier is open; then the room in
    use, and the weekday as a one-hot.
    """

    def __init__(self, products: int = 8) -> None:
        check_range("products", products, 1, 100_000, whole=True)
        self.products = products
        self.observation_space = spaces.Box(0, SHELF, (3 * products + 1 + len(WEEK),), np.float32)
        self.action_space = spaces.MultiDiscrete([CHOICES] * products)

    def reset(self, copies: int, rng: np.random.Generator) -> tuple[np.ndarray, Info]:
        self._day = 0
        self._stock = rng.uniform(1, 3, (copies, self.products))
        return self._open_shop(rng)

    def _open_shop(self, rng: np.random.Generator) -> tuple[np.ndarray, Info]:
        offers, outages = rng.random((2, *self._stock.shape))
        self._cost = np.where(offers < OFFER_CHANCE, OFFER_COST, 1.0)
        is_open = outages >= OUTAGE_CHANCE
        weekday = np.broadcast_to(np.eye(len(WEEK))[self._day % len(WEEK)], (len(is_open), len(WEEK)))
        columns = [self._stock, self._cost, is_open, self._stock.mean(1, keepdims=True), weekday]
        observations = np.concatenate(columns, 1, dtype=np.float32)
        self._largest = _largest_order(observations[:, : self.products], is_open)
        self.masks = (np.arange(CHOICES) <= self._largest[..., None]).reshape(len(is_open), -1)
        return observations, {"action_mask": self.masks}

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool, bool, Info]:
        orders = np.minimum(actions, self._largest)
        demand = rng.gamma(DEMAND_SHAPE, WEEK[self._day % len(WEEK)] / DEMAND_SHAPE, self._stock.shape)
        sold = np.minimum(demand, self._stock)
        left = self._stock - sold
        room = (ROOM_PER_PRODUCT * self.products - left.sum(1, keepdims=True)).clip(min=0)
        stock = left + orders * np.minimum(1, room / np.maximum(orders.sum(1, keepdims=True), 1))
        # Stock is an asset at list cost, so a purchase counts only for its discount and for what is turned away.
        profit = PRICE * sold + (stock - self._stock) - self._cost * orders - ORDER_FEE * (orders > 0) - HOLDING * stock
        self._stock, self._day = stock.clip(max=SHELF), self._day + 1
        observations, info = self._open_shop(rng)
        return observations, profit.sum(1), False, self._day >= DAYS, info


def _largest_order(stock: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    return np.minimum(CHOICES - 1, np.floor(SHELF - stock)) * is_open


class InventoryEnv(SingleTask):
    """`rlgumbel/Inventory-v0`; see `Inventory` for the rules and settings."""

    task_class = Inventory
    task: Inventory

    def action_masks(self) -> np.ndarray:
        return self.task.masks[0].copy()


class InventoryVectorEnv(VectorTask):
    task_class = Inventory


def reorder_point_policy(observation: np.ndarray, safety: float = 0.0, lot: float = 0.75) -> np.ndarray:
    """The (s, S) rule, cut to fit the room. The defaults are the best of a grid search on this task.

    s is the forecast demand until tomorrow's order could arrive, plus `safety` deviations of it. S − s is
    `lot` times the economic order quantity.
    """
    products = (len(observation) - 1 - len(WEEK)) // 3
    stock, _, is_open = observation[: 3 * products].reshape(3, products)
    today, tomorrow = np.roll(WEEK, -int(observation[-len(WEEK) :].argmax()))[:2]
    reorder_point = today + tomorrow + safety * np.hypot(today, tomorrow) / np.sqrt(DEMAND_SHAPE)
    order_up_to = reorder_point + lot * np.sqrt(2 * ORDER_FEE / HOLDING)
    wanted = np.where(
        stock < reorder_point, np.minimum(np.round(order_up_to - stock), _largest_order(stock, is_open)), 0
    )
    room = ROOM_PER_PRODUCT * products - np.maximum(stock - today, 0).sum()
    return np.floor(wanted * np.clip(room / max(wanted.sum(), 1), 0, 1)).astype(np.int64)
