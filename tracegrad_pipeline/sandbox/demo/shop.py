"""The shop's orders, its customers and their questions. All made up."""

Order = dict[str, str | int]

ORDERS: dict[str, Order] = {
    "A-1001": {"item": "two-person tent", "status": "in transit", "delivery": "14 March"},
    "A-1002": {"item": "rain jacket", "status": "delivered", "days_since_delivery": 6},
    "A-1003": {"item": "head torch", "status": "processing"},
    "A-1004": {"item": "sleeping bag", "status": "in transit", "delivery": "12 March"},
    "A-1005": {"item": "camping stove", "status": "delivered", "days_since_delivery": 71},
    "A-1006": {"item": "pair of boots", "status": "delivered", "days_since_delivery": 12},
    "A-1007": {"item": "water filter", "status": "in transit", "delivery": "17 March"},
    "A-1008": {"item": "rucksack", "status": "delivered", "days_since_delivery": 3},
    "A-1009": {"item": "compass", "status": "processing"},
    "A-1010": {"item": "down vest", "status": "delivered", "days_since_delivery": 45},
    "A-1011": {"item": "climbing rope", "status": "in transit", "delivery": "13 March"},
    "A-1012": {"item": "hammock", "status": "delivered", "days_since_delivery": 20},
    "A-1013": {"item": "trail map set", "status": "processing"},
    "A-1014": {"item": "kayak paddle", "status": "in transit", "delivery": "19 March"},
    "A-1015": {"item": "camp chair", "status": "delivered", "days_since_delivery": 2},
    "A-1016": {"item": "vacuum flask", "status": "delivered", "days_since_delivery": 9},
}

HELP_PAGES = {
    "refund": "Goods can be returned for a refund within 30 days of delivery.",
    "delivery": "Parcels arrive within five working days.",
}

CUSTOMERS = ["Ada", "Bo", "Chidi", "Dagný", "Emre"]

QUESTIONS = [
    "Where is my tent? Order A-1001.",
    "The jacket from A-1002 is too small. Can I get a refund?",
    "Has order A-1003 shipped yet?",
    "When will A-1004 arrive? We leave on the 15th.",
    "I am really unhappy with the stove from A-1005 and want a refund.",
    "The boots in A-1006 pinch. I would like a refund.",
    "Any news on A-1007?",
    "I was charged twice for A-1008.",
    "What is the status of A-1009?",
    "Is a refund still possible for A-1010?",
    "Tracking for A-1011 has not moved in two days.",
    "I am unhappy with the hammock, order A-1012. Refund please.",
    "Is A-1013 on its way?",
    "How long until A-1014 gets here?",
    "Was A-1015 delivered? I was away.",
    "The flask from A-1016 leaks. Can I have a refund?",
]
