# module
import counter
def doubled() = counter.row() * 2
